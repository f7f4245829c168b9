BasedOnStyle: LLVM
ColumnLimit: 110
IndentWidth: 4
BreakBeforeBraces: Linux
AllowShortFunctionsOnASingleLine: None
AlignEscapedNewlines: Left
Cpp11BracedListStyle: false
ForEachMacros: [FOR_EACH, SPIN_UNTIL]
SpaceBeforeParens: ControlStatementsExceptControlMacros
