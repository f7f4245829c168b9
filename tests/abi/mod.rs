//! The structures and numbers that we have typed by hand agree with the installed C headers.
//!
//! Each test turns what Rust knows of a layout into static assertions, and has the C compiler judge them.

/// Checks that a Rust type is laid out as part of a C structure.
///
/// The part runs to the structure's end, or with `start of` may stop short. It begins at the field after `from`, if
/// there is one. A field is given as its own name if C's is the same, and else as `ours = theirs`.
macro_rules! layout {
    ($checks:ident, $rust:ty = start of $($rest:tt)*) => { layout!(@ "<=", $checks, $rust, $($rest)*) };
    ($checks:ident, $rust:ty = $($rest:tt)*) => { layout!(@ "==", $checks, $rust, $($rest)*) };
    (@ $relation:literal, $checks:ident, $rust:ty, $c:ident $(from $($first:ident).+)? {
        $($($ours:ident).+ $(= $($theirs:ident).+)?),* $(,)?
    }) => {{
        let (name, c) = (stringify!($rust), concat!("struct ", stringify!($c)));
        let base = ["0".to_owned() $(, format!("offsetof({c}, {})", stringify!($($first).+)))?];
        let base = base.last().unwrap();
        $checks.holds(name, &format!("{} {} sizeof({c}) - {base}", size_of::<$rust>(), $relation));
        $(
            let paths = [stringify!($($ours).+) $(, stringify!($($theirs).+))?];
            let (field, theirs) = (format!("{name}.{}", paths[0]), paths[paths.len() - 1]);
            let offset = std::mem::offset_of!($rust, $($ours).+);
            $checks.equal(&field, offset, &format!("offsetof({c}, {theirs}) - {base}"));
            let size = crate::abi::size_of_result(|whole: $rust| whole.$($ours).+);
            $checks.equal(&field, size, &format!("sizeof((({c} *)0)->{theirs})"));
        )*
    }};
}

/// Checks constants that C has under the same names, after a prefix.
macro_rules! numbers {
    ($checks:ident, $prefix:literal: $($name:ident),* $(,)?) => {
        $($checks.equal(stringify!($name), $name, concat!($prefix, stringify!($name)));)*
    };
}

mod kernel;
mod libibverbs;

use std::fmt::Display;

use crate::support::compile;

struct Checks(String);

impl Checks {
    fn against(headers: &[&str]) -> Self {
        Self(["stddef.h"].iter().chain(headers).map(|header| format!("#include <{header}>\n")).collect())
    }

    fn holds(&mut self, what: &str, condition: &str) {
        self.0 += &format!("_Static_assert({condition}, \"{what}\");\n");
    }

    fn equal(&mut self, what: &str, ours: impl Display, theirs: &str) {
        self.holds(what, &format!("{ours}ull == ({theirs})"));
    }

    /// The compiler's errors name each field that is wrong.
    fn verify(self, name: &str) {
        let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        std::fs::write(&source, self.0 + "int main(void) { return 0; }\n").unwrap();
        compile(name, &[source.path().to_str().unwrap()], &[]);
    }
}

fn size_of_result<T, F>(_: fn(T) -> F) -> usize {
    size_of::<F>()
}
