//! The operator program.

fn main() -> std::process::ExitCode {
    nebula_operator::cli::main()
}
