"""The transport to a `cofferdam serve`, over HTTP."""
