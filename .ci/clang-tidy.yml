# Checks for the C programs under tests/ and benches/: faults, not style.
# The tests use vfork and signal handlers as real programs do, beyond what POSIX promises.
# The va_list check reports correct code when clang-tidy is given several files at once.
Checks: >
  bugprone-*,
  clang-analyzer-*,
  misc-redundant-expression,
  -bugprone-easily-swappable-parameters,
  -bugprone-implicit-widening-of-multiplication-result,
  -bugprone-macro-parentheses,
  -bugprone-narrowing-conversions,
  -bugprone-signal-handler,
  -bugprone-sizeof-expression,
  -bugprone-suspicious-string-compare,
  -clang-analyzer-optin.*,
  -clang-analyzer-security.insecureAPI.*,
  -clang-analyzer-unix.Vfork,
  -clang-analyzer-valist.Uninitialized
WarningsAsErrors: '*'
HeaderFilterRegex: '(tests|benches)/'
