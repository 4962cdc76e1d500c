//! A trace as a C program for the driver API, which fails without offtrace.

mod arguments;
mod memory;
mod program;
mod source;

use anyhow::{Context, Result, bail};
use format::Trace;
use program::Program;
use replayer::minimize::Holdings;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

const SOURCE: &str = "repro.c";
pub const BUILD: &str = "nvcc repro.c -o repro -lcuda && ./repro";

/// Makes the folder, or else leaves nothing behind.
pub fn write(trace: &Trace, folder: &Path) -> Result<Holdings> {
    if folder.symlink_metadata().is_ok() {
        bail!("{} exists already, so choose another name for the program's folder", folder.display());
    }
    replayer::require_data(trace).context("cannot export it")?;
    let program = Program::of(trace)?;
    std::fs::DirBuilder::new()
        .mode(0o700)
        .create(folder)
        .with_context(|| format!("cannot make {}", folder.display()))?;
    let fill = || {
        for (content, name) in &program.files {
            let bytes = trace.content(content)?.context("some of its data is missing")?;
            super::write_file(&folder.join(name), |out| Ok(out.write_all(&bytes)?))?;
        }
        super::write_file(&folder.join(SOURCE), |out| Ok(out.write_all(program.source().as_bytes())?))
    };
    fill().inspect_err(|_| _ = std::fs::remove_dir_all(folder))?;
    Ok(program.holdings)
}

/// A string literal that means these bytes, whatever they are. It is safe within a `//` comment too.
fn literal(bytes: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        // A question mark could start a trigraph.
        b' '..=b'~' if !b"\"\\?".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", bytes.iter().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_cannot_leave_its_literal() {
        assert_eq!(super::literal(b"a\");\n??/\\\x9b1"), r#""a\042);\012\077\077/\134\2331""#);
    }
}
