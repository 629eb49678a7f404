fn main() -> std::process::ExitCode {
    cofferdam::cli::main(std::env::args_os()).into()
}
