//! The state file's bytes: a version, the state, and its checksum. They are streamed, and never in memory whole.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::format::Saved;

const VERSION: u64 = 1;

#[derive(Deserialize)]
struct Envelope {
    version: u64,
    state: Saved,
    /// Damage that leaves valid JSON would otherwise be reported as changes to nodes.
    sha256: String,
}

#[derive(Deserialize)]
struct Header {
    version: u64,
}

pub fn write(mut file: impl Write, state: &Saved) -> io::Result<()> {
    write!(file, r#"{{"version":{VERSION},"state":"#)?;
    let sha256 = encode(&mut file, state)?;
    writeln!(file, r#","sha256":"{sha256}"}}"#)
}

/// The inner error says how the contents are damaged.
pub fn read(file: impl Read + Seek) -> io::Result<Result<Saved, String>> {
    let mut reader = BufReader::new(file);
    let start = if reader.fill_buf()?.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    reader.consume(start);
    let other = |version| format!("it has version {version}, and this monitor reads version {VERSION}");
    Ok(match serde_json::from_reader::<_, Envelope>(&mut reader) {
        Ok(Envelope { version, .. }) if version != VERSION => Err(other(version)),
        // The state is encoded again for this, so a file that was only reformatted still passes.
        Ok(Envelope { state, sha256, .. }) if encode(io::sink(), &state)? == sha256 => Ok(state),
        Ok(_) => Err("its contents do not match its checksum".to_owned()),
        Err(error) if error.is_io() => return Err(error.into()),
        Err(error) => {
            reader.seek(io::SeekFrom::Start(start as u64))?;
            let version = serde_json::from_reader(reader).map_or(VERSION, |header: Header| header.version);
            // The decoder's own words would quote the contents, and a file named by mistake may hold secrets.
            let place = format!("line {}, column {}", error.line(), error.column());
            Err(match error.is_eof() {
                _ if version != VERSION => other(version),
                true => format!("it ends early, at {place}"),
                false => format!("it cannot be decoded at {place}"),
            })
        }
    })
}

/// Writes the state, and returns its checksum.
fn encode(output: impl Write, state: &Saved) -> io::Result<String> {
    let mut writer = BufWriter::with_capacity(64 * 1024, Hashing { output, hash: Sha256::new() });
    serde_json::to_writer(&mut writer, state)?;
    Ok(format!("{:x}", writer.into_inner()?.hash.finalize()))
}

struct Hashing<W> {
    output: W,
    hash: Sha256,
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write(bytes).inspect(|written| self.hash.update(&bytes[..*written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
