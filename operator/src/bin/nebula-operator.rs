//! The operator program.

/// Decoding objects makes many small allocations, which take a fifth of the CPU time with glibc's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    nebula_operator::cli::main()
}
