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
  # These cannot see that a call in another file fills its outputs or fails, and so report paths that
  # cannot be taken.
  - -clang-analyzer-core.CallAndMessage
  - -clang-analyzer-core.DivideZero
  - -clang-analyzer-core.NonNullParamChecker
  - -clang-analyzer-core.NullDereference
  - -clang-analyzer-core.StackAddressEscape
  - -clang-analyzer-core.UndefinedBinaryOperatorResult
  - -clang-analyzer-core.uninitialized.*
WarningsAsErrors: '*'
# A bound on the paths tried per function, which keeps the whole run to a few minutes.
ExtraArgs: [-Xclang, -analyzer-config, -Xclang, max-nodes=20000]
