use minicbor::{Decode, Encode};

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum TunnelMessage {
    /// From the host, at first and after each change.
    #[n(0)]
    Configure(#[n(0)] Configuration),
    /// Whether the kernel hands the guest every connection, and not only those to ports that it listens on.
    #[n(1)]
    Configured {
        #[n(0)]
        is_diverted: bool,
    },
    #[n(2)]
    Ping,
    #[n(3)]
    Pong,
    #[n(4)]
    Lookup {
        #[n(0)]
        id: u32,
        #[n(1)]
        name: String,
    },
    /// The ports to listen on for that name, or `None` if there is no such name. No real address is told.
    #[n(5)]
    Found {
        #[n(0)]
        id: u32,
        #[n(1)]
        ports: Option<Vec<u16>>,
    },
    /// From the guest. `host` is a name or an address.
    #[n(6)]
    Open {
        #[n(0)]
        id: u32,
        #[n(1)]
        host: String,
        #[n(2)]
        port: u16,
    },
    /// The payload is a connection's next bytes.
    #[n(7)]
    Data(#[n(0)] u32),
    /// So many more bytes may be sent on it.
    #[n(8)]
    Credit(#[n(0)] u32, #[n(1)] u32),
    /// No more bytes come.
    #[n(9)]
    End(#[n(0)] u32),
    /// None are taken either. With no `End` before it, it is a reset.
    #[n(10)]
    Close(#[n(0)] u32),
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Configuration {
    /// The certificates that programs are to trust beside their own, in PEM.
    #[n(0)]
    pub authorities: String,
    /// The names of the variables that the user has set, and the guest leaves alone.
    #[n(1)]
    pub own_variables: Vec<String>,
    /// Loopback addresses, with their ports, that lead to the host's.
    #[n(2)]
    pub loopback: Vec<([u8; 4], u16)>,
}
