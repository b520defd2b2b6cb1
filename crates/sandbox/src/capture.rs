//! Keeps the head and tail of a stream in bounded memory.

use std::collections::VecDeque;

/// The text that was kept of an output stream.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Captured {
    pub text: String,
    pub truncated: bool,
}

/// The start and the end of an output stream that is still being written.
pub(crate) struct Capture {
    cap: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
}

impl Capture {
    pub(crate) fn new(cap: usize) -> Self {
        Self { cap, head: Vec::new(), tail: VecDeque::new(), total: 0 }
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (head_cap, tail_cap) = (self.cap / 2, self.cap.div_ceil(2));
        let (head, rest) = bytes.split_at(bytes.len().min(head_cap - self.head.len()));
        self.head.extend(head);
        let rest = &rest[rest.len().saturating_sub(tail_cap)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(tail_cap));
        self.tail.extend(rest);
    }

    pub(crate) fn finish(mut self) -> Captured {
        if self.total <= self.cap as u64 {
            self.head.extend(self.tail);
            return Captured { text: String::from_utf8_lossy(&self.head).into_owned(), truncated: false };
        }
        let unfinished = self.head.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let head = &self.head[..self.head.len() - unfinished];
        let tail = self.tail.make_contiguous();
        let tail = &tail[tail.iter().take(3).take_while(|byte| **byte & 0xc0 == 0x80).count()..];
        let left_out = self.total - (head.len() + tail.len()) as u64;
        let (head, tail) = (String::from_utf8_lossy(head), String::from_utf8_lossy(tail));
        Captured { text: format!("{head}\n[... {left_out} bytes left out ...]\n{tail}"), truncated: true }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_cut_keeps_both_ends_on_character_boundaries(text in "[aé中😀]{0,40}", cap in 0..80_usize, chunk in 1..50_usize) {
            let mut capture = Capture::new(cap);
            for bytes in text.as_bytes().chunks(chunk) { capture.push(bytes); }
            let captured = capture.finish();
            prop_assert_eq!(captured.truncated, text.len() > cap);
            match captured.text.split('\n').collect::<Vec<_>>()[..] {
                [head, marker, tail] => {
                    let kept = head.len() + tail.len();
                    prop_assert!(text.starts_with(head) && text.ends_with(tail) && kept <= cap && kept + 6 >= cap);
                    prop_assert_eq!(marker, format!("[... {} bytes left out ...]", text.len() - kept));
                }
                _ => prop_assert_eq!(captured.text, text),
            }
        }
    }
}
