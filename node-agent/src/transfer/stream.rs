//! Lending a copy to another agent, and borrowing one.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use keelstone_model::{Peer, Uuid};
use rustls::{ClientConnection, StreamOwned};

use super::pieces::PIECE;
use super::tls::peer_key;
use super::{Identity, Piece, Pieces};
use crate::host::HostResult;
use crate::labels::VolumeLabel;

const VERSION: u8 = 1;
/// Offsets that no piece has.
const LABEL: u64 = u64::MAX - 2;
const FAILURE: u64 = u64::MAX - 1;
const END: u64 = u64::MAX;
/// For a stranger to say what it wants.
const GREETING: Duration = Duration::from_secs(10);
const SILENCE: Duration = Duration::from_secs(120);
/// How often a lender makes sure that the loan still stands.
const RECHECK: Duration = Duration::from_secs(1);

/// What a lender needs for one request.
pub trait Loan {
    /// Fails unless the order of the volume names this key, and the volume cannot change.
    fn check(&self, volume: Uuid, key: &str) -> HostResult<()>;
    fn open(&self, volume: Uuid) -> HostResult<(VolumeLabel, Box<dyn Pieces + '_>)>;
}

fn send(stream: &mut impl Write, offset: u64, bytes: &[u8]) -> HostResult<()> {
    stream.write_all(&[&offset.to_le_bytes()[..], &u32::try_from(bytes.len())?.to_le_bytes()].concat())?;
    stream.write_all(bytes)?;
    Ok(stream.flush()?)
}

/// Reads end at a deadline, and writes wait for a slow reader for as long as `may_wait` says.
struct Socket<'a> {
    tcp: TcpStream,
    deadline: Instant,
    may_wait: Box<dyn Fn() -> bool + 'a>,
}

impl Read for Socket<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.deadline.checked_duration_since(Instant::now()).ok_or(ErrorKind::TimedOut)?;
        self.tcp.set_read_timeout(Some(left))?;
        self.tcp.read(buffer)
    }
}

impl Write for Socket<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.tcp.write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && (self.may_wait)() => {}
                result => return result,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Serves one connection.
pub fn lend(identity: &Identity, tcp: TcpStream, loan: &dyn Loan) -> HostResult<()> {
    tcp.set_write_timeout(Some(GREETING))?;
    let socket = Socket { tcp, deadline: Instant::now() + GREETING, may_wait: Box::new(|| false) };
    let (mut stream, mut request) = (StreamOwned::new(identity.as_server()?, socket), [0; 17]);
    stream.read_exact(&mut request)?;
    let ([version, volume @ ..], key) = (request, peer_key(&stream.conn).context("it showed no key")?);
    let (volume, asker) = (Uuid::from_bytes(volume), key.clone());
    stream.sock.may_wait = Box::new(move || loan.check(volume, &asker).is_ok());
    let mut serve = || {
        ensure!(version == VERSION, "this agent speaks version {VERSION} of the stream, not {version}");
        loan.check(volume, &key)?;
        let ((label, mut pieces), mut checked) = (loan.open(volume)?, Instant::now());
        send(&mut stream, LABEL, &serde_json::to_vec(&label)?)?;
        loop {
            match pieces.next()? {
                Piece::Data(offset, bytes) => send(&mut stream, offset, bytes)?,
                Piece::End(digest) => return loan.check(volume, &key).and_then(|()| send(&mut stream, END, &digest)),
            }
            if checked.elapsed() > RECHECK {
                checked = loan.check(volume, &key).map(|()| Instant::now())?;
            }
        }
    };
    serve().inspect_err(|error| drop(send(&mut stream, FAILURE, format!("{error:#}").as_bytes())))
}

pub struct Borrowed {
    stream: StreamOwned<ClientConnection, TcpStream>,
    buffer: Vec<u8>,
}

pub fn borrow(identity: &Identity, peer: &Peer, volume: Uuid) -> HostResult<(VolumeLabel, Borrowed)> {
    let (mut tcp, mut connection) =
        (TcpStream::connect_timeout(&peer.endpoint.parse()?, GREETING)?, identity.as_client()?);
    tcp.set_read_timeout(Some(SILENCE))?;
    connection.complete_io(&mut tcp)?;
    ensure!(peer_key(&connection).as_ref() == Some(&peer.key), "the agent there is not the one that the order names");
    let mut borrowed = Borrowed { stream: StreamOwned::new(connection, tcp), buffer: Vec::new() };
    borrowed.stream.write_all(&[&[VERSION][..], volume.as_bytes()].concat())?;
    borrowed.stream.flush()?;
    ensure!(borrowed.receive()? == LABEL, "it sent no label");
    Ok((serde_json::from_slice(&borrowed.buffer)?, borrowed))
}

impl Borrowed {
    fn receive(&mut self) -> HostResult<u64> {
        let (mut offset, mut length) = ([0; 8], [0; 4]);
        let mut read = |bytes: &mut [u8]| self.stream.read_exact(bytes).context("the stream from the source broke off");
        read(&mut offset).and_then(|()| read(&mut length))?;
        let length = usize::try_from(u32::from_le_bytes(length))?;
        ensure!(length <= PIECE, "the source sent a piece of {length} bytes");
        self.buffer.resize(length, 0);
        read(&mut self.buffer)?;
        match u64::from_le_bytes(offset) {
            FAILURE => Err(anyhow!("{}", String::from_utf8_lossy(&self.buffer))),
            offset => Ok(offset),
        }
    }
}

impl Pieces for Borrowed {
    fn next(&mut self) -> HostResult<Piece<'_>> {
        Ok(match self.receive()? {
            END => Piece::End(self.buffer.as_slice().try_into()?),
            offset => Piece::Data(offset, &self.buffer),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::net::TcpListener;

    use super::*;
    use crate::transfer::Reading;
    use crate::transfer::pieces::tests::{SIZE, bytes, file_with, pour_into};

    struct Lent(File, String);

    impl Loan for Lent {
        fn check(&self, _: Uuid, key: &str) -> HostResult<()> {
            (key == self.1).then_some(()).context("no order lends it")
        }

        fn open(&self, _: Uuid) -> HostResult<(VolumeLabel, Box<dyn Pieces + '_>)> {
            Ok((VolumeLabel::ownerless("lent".parse()?, SIZE), Box::new(Reading::new(self.0.try_clone()?, SIZE)?)))
        }
    }

    #[test]
    fn only_the_two_agents_that_orders_name_exchange_a_copy() {
        let [lender, reader, stranger] = [(); 3].map(|()| Identity::generate().unwrap());
        let lent = Lent(file_with(&[(7, 1, 3 << 20), (69 << 20, 2, 5)]), reader.key.clone());
        let fetch = |server: &Identity, client: &Identity| {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let peer = Peer { endpoint: listener.local_addr().unwrap().to_string(), key: lender.key.clone() };
            std::thread::scope(|threads| {
                threads.spawn(|| lend(server, listener.accept().unwrap().0, &lent).ok());
                let (target, (_, mut pieces)) = (file_with(&[]), borrow(client, &peer, Uuid::max())?);
                pour_into(&mut pieces, &target, true).map(|()| bytes(&target) == bytes(&lent.0))
            })
        };
        assert!(fetch(&lender, &reader).unwrap());
        assert_eq!(fetch(&lender, &stranger).unwrap_err().to_string(), "no order lends it");
        assert!(fetch(&stranger, &reader).unwrap_err().to_string().contains("not the one that the order names"));
    }
}
