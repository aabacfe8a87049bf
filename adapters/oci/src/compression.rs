//! Decompresses a layer, which is a tar archive that is plain or compressed with gzip or zstd.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// Returns the archive in `layer`. Like Docker, this goes by the content and not the media type.
pub fn decompress<'a>(layer: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut layer = BufReader::with_capacity(256 << 10, layer);
    Ok(match layer.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(layer)),
        // The second pattern is that of a frame that holds only metadata.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(ZstdFrames {
                input: layer,
                frame: FrameDecoder::new(),
            })
        }
        _ => Box::new(layer),
    })
}

/// Decodes one zstd frame after another. The library's own reader stops after the first, but a
/// layer in the `zstd:chunked` format has a frame for each file.
struct ZstdFrames<R> {
    input: R,
    frame: FrameDecoder,
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if !self.frame.is_finished() {
                let one_block = BlockDecodingStrategy::UptoBlocks(1);
                self.frame
                    .decode_blocks(&mut self.input, one_block)
                    .map_err(io::Error::other)?;
            } else if self.input.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.start_frame()?;
            }
        }
        self.frame.read(buffer)
    }
}

impl<R: BufRead> ZstdFrames<R> {
    fn start_frame(&mut self) -> io::Result<()> {
        match self.frame.reset(&mut self.input) {
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => io::copy(
                &mut self.input.by_ref().take(length.into()),
                &mut io::sink(),
            )
            .map(drop),
            started => started.map_err(io::Error::other),
        }
    }
}

#[cfg(test)]
mod tests {
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    fn decompressed(layer: &[u8]) -> Vec<u8> {
        let mut content = Vec::new();
        decompress(layer)
            .unwrap()
            .read_to_end(&mut content)
            .unwrap();
        content
    }

    #[test]
    fn every_member_of_a_gzip_file_and_every_frame_of_a_zstd_file_is_read() {
        let parts = [vec![b'a'; 300_000], b"the end".to_vec()];
        let gzip = parts.iter().flat_map(|part| {
            let encoder =
                flate2::bufread::GzEncoder::new(part.as_slice(), flate2::Compression::fast());
            BufReader::new(encoder).bytes().map(Result::unwrap)
        });
        assert_eq!(decompressed(&gzip.collect::<Vec<_>>()), parts.concat());

        let metadata_frame = b"\x50\x2a\x4d\x18\x02\0\0\0hi".to_vec();
        let frames = parts.iter().flat_map(|part| {
            [
                metadata_frame.clone(),
                compress_to_vec(part.as_slice(), CompressionLevel::Fastest),
            ]
        });
        assert_eq!(
            decompressed(&frames.flatten().collect::<Vec<_>>()),
            parts.concat()
        );
        assert_eq!(decompressed(b"plain"), b"plain");
    }
}
