# Checks for the C programs under tests/ and benches/: faults, not style.
# The va_list check reports correct code when clang-tidy is given several files at once.
Checks: >
  bugprone-*,
  clang-analyzer-*,
  misc-redundant-expression,
  -bugprone-easily-swappable-parameters,
  -bugprone-implicit-widening-of-multiplication-result,
  -bugprone-macro-parentheses,
  -bugprone-narrowing-conversions,
  -bugprone-suspicious-string-compare,
  -clang-analyzer-optin.*,
  -clang-analyzer-security.insecureAPI.*,
  -clang-analyzer-valist.Uninitialized
WarningsAsErrors: '*'
HeaderFilterRegex: '(tests|benches)/'
