//! Answers the DNS queries of a command that may reach only granted hosts.
//!
//! No query leaves the machine. A granted name gets a placeholder address, by which the broker
//! later recognizes a connection to it. Any other name fails to resolve, and is recorded.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4, TcpStream};

use parking_lot::Mutex;

/// The address in the command's `/etc/resolv.conf`. It is in a range that is reserved for tests of
/// network devices, and the placeholder addresses follow it.
pub const NAME_SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(198, 18, 0, 1), 53);

/// How many names get a placeholder address.
const MAX_NAMES: usize = 4096;

const HEADER_BYTES: usize = 12;
const TYPE_IPV4: [u8; 2] = [0, 1];
/// The response code for success.
const NO_ERROR: u8 = 0;
/// The response code that programs report as a temporary failure, as they do with no network.
const SERVER_FAILURE: u8 = 2;

/// The names that have been given placeholder addresses, in the order of those addresses.
#[derive(Default)]
pub struct NameServer(Mutex<Vec<String>>);

impl NameServer {
    /// Answers queries on a TCP connection until it closes. `is_granted` is asked about each name.
    pub fn serve(
        &self,
        mut client: TcpStream,
        is_granted: impl Fn(&str) -> bool,
    ) -> io::Result<()> {
        client.set_nodelay(true)?;
        loop {
            let mut length = [0; 2];
            client.read_exact(&mut length)?;
            let mut query = vec![0; u16::from_be_bytes(length).into()];
            client.read_exact(&mut query)?;
            let response = self.respond(&query, &is_granted);
            let response = response.ok_or(io::ErrorKind::InvalidData)?;
            client.write_all(&[&(response.len() as u16).to_be_bytes(), &response[..]].concat())?;
        }
    }

    /// Returns the name whose placeholder is `address`.
    pub fn name_of(&self, address: IpAddr) -> Option<String> {
        let IpAddr::V4(address) = address else {
            return None;
        };
        let index = address
            .to_bits()
            .checked_sub(NAME_SERVER.ip().to_bits() + 1)?;
        self.0.lock().get(index as usize).cloned()
    }

    fn address_of(&self, name: String) -> Option<Ipv4Addr> {
        let mut names = self.0.lock();
        if names.len() < MAX_NAMES && !names.contains(&name) {
            names.push(name.clone());
        }
        let index = names.iter().position(|known| *known == name)?;
        Some((NAME_SERVER.ip().to_bits() + 1 + index as u32).into())
    }

    /// Builds the response to a query with one question, in the format of RFC 1035.
    fn respond(&self, query: &[u8], is_granted: impl Fn(&str) -> bool) -> Option<Vec<u8>> {
        let mut labels = Vec::new();
        let mut end = HEADER_BYTES;
        while let length @ 1.. = usize::from(*query.get(end)?) {
            labels.push(str::from_utf8(query.get(end + 1..)?.get(..length)?).ok()?);
            end += 1 + length;
        }
        // The name ends with a zero, and is followed by two bytes each for the type and the class.
        let question = query.get(HEADER_BYTES..end + 5).filter(|_| end < 512)?;
        let name = labels.join(".").to_lowercase();
        let address = is_granted(&name).then(|| self.address_of(name)).flatten();
        let code = address.map_or(SERVER_FAILURE, |_| NO_ERROR);
        let answer = address.filter(|_| query[end + 1..end + 3] == TYPE_IPV4);

        // The flags say that this is a response, and that recursion was wanted and is available.
        let mut response = vec![query[0], query[1], 0x81, 0x80 | code];
        response.extend([0, 1, 0, answer.is_some().into(), 0, 0, 0, 0]);
        response.extend(question);
        if let Some(address) = answer {
            // These are a pointer to the name, the type, the class, a lifetime of 60 seconds, and
            // the length of the address.
            response.extend([0xc0, HEADER_BYTES as u8, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4]);
            response.extend(address.octets());
        }
        Some(response)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_granted_name_keeps_its_address_and_a_cut_query_gets_no_response() {
        let server = NameServer::default();
        let query = b"id\x01\0\0\x01\0\0\0\0\0\0\x01A\x04test\0\0\x01\0\x01";
        for _ in 0..2 {
            let response = server.respond(query, |name| name == "a.test").unwrap();
            let address = IpAddr::from(*response.last_chunk::<4>().unwrap());
            assert_eq!(address.to_string(), "198.18.0.2");
            assert_eq!(server.name_of(address).unwrap(), "a.test");
        }
        assert_eq!(server.name_of((*NAME_SERVER.ip()).into()), None);
        let refused = server.respond(query, |_| false).unwrap();
        assert_eq!(
            (refused[3] & 0xf, refused.len()),
            (SERVER_FAILURE, query.len())
        );
        for length in 0..query.len() {
            assert_eq!(server.respond(&query[..length], |_| true), None);
        }
    }
}
