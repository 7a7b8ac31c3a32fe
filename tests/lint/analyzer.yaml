# The path-sensitive checks that `./do test heavy` runs on the product's C files.
Checks:
  - -*
  - clang-analyzer-core.*
  - clang-analyzer-security.*
  - clang-analyzer-unix.*
  # Asks for C11's Annex K, which glibc lacks.
  - -clang-analyzer-security.insecureAPI.DeprecatedOrUnsafeBufferHandling
  # Does not follow __attribute__((cleanup)).
  - -clang-analyzer-unix.Malloc
  # Takes passing on a descriptor of -1, so that the next call fails, for a mistake.
  - -clang-analyzer-unix.StdCLibraryFunctions
  # Takes an event that borrows from a callee's stack, and is logged there, for one that outlives it.
  - -clang-analyzer-core.StackAddressEscape
WarningsAsErrors: '*'
# A bound on the paths tried per function, which keeps the whole run to a few minutes.
ExtraArgs: [-Xclang, -analyzer-config, -Xclang, max-nodes=20000, -include, tests/lint/analyzer.h]
