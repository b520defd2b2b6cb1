//! Ranks skills for a query: BM25 over the name, the description and the start of the instructions.
//!
//! Each skill keeps its own sorted terms and there is no shared index, so a changed skill costs only its
//! own reading. The cost is that a query looks its terms up in every skill.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use rust_stemmers::{Algorithm, Stemmer};
use skillcell_format::{Tool, fold};

use super::{Catalog, Skill};

/// How much one occurrence counts in each field, and the length at which it counts exactly that.
const NAME: (f32, f32) = (3.0, 3.0);
const DESCRIPTION: (f32, f32) = (1.5, 30.0);
const BODY: (f32, f32) = (0.6, 500.0);
const BODY_BYTES: usize = 8000;
/// Only a skill's weightiest terms are kept, which bounds the memory of a large catalog.
const MAX_TERMS: usize = 600;
/// BM25's usual `k1` and `b`.
const SATURATION: f32 = 1.2;
const LENGTH_EFFECT: f32 = 0.6;
/// Words that start alike match weakly, which joins forms that stemming does not, and survives some typos.
const PREFIX_CHARS: usize = 5;
const PREFIX_WEIGHT: f32 = 0.3;

const STOP_WORDS: &str = "a about all an and any are as at be but by can do does for from has have how i if in into is it its me my \
    need of on or our please so that the their them then there these they this to us use used using want was we what when where which who \
    why will with would you your";

/// A skill's terms, sorted. Each is 24 bits of a hash, and then its weighted frequency in sixteenths.
#[derive(Debug, Default)]
pub(super) struct Terms(Box<[[u8; 4]]>);

impl Terms {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.as_chunks().0.into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_flattened()
    }

    /// That of each of these sorted terms. One pass is quicker than a binary search for each, which waits for memory.
    fn frequencies(&self, wanted: impl Iterator<Item = u32>) -> impl Iterator<Item = Option<f32>> {
        let mut rest = &self.0[..];
        wanted.map(move |term| {
            let at = rest.iter().position(|known| u32::from_be_bytes(*known) >= term << 8);
            rest = &rest[at.unwrap_or(rest.len())..];
            let known = rest.first()?;
            (u32::from_be_bytes(*known) >> 8 == term).then(|| f32::from(known[3]) / 16.0)
        })
    }
}

/// Turns text into terms. It remembers its stems, since most words come up in many skills.
struct Reader {
    stemmer: Stemmer,
    words: HashMap<String, Vec<(u32, f32)>>,
}

fn hash(term: &str) -> u32 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(term) as u32 >> 8
}

/// Chinese, Japanese and Korean are matched by characters and pairs of them, as they have no spaces.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{2fa1f}')
}

impl Reader {
    fn new() -> Self {
        let words = STOP_WORDS.split_whitespace().map(|word| (word.to_owned(), Vec::new())).collect();
        Self { stemmer: Stemmer::create(Algorithm::English), words }
    }

    fn read(&mut self, text: &str) -> Vec<(u32, f32)> {
        let text = fold(text);
        let mut terms = Vec::new();
        for word in text
            .split(|c: char| !c.is_alphanumeric() || is_unspaced(c))
            .filter(|word| (1..40).contains(&word.len()))
        {
            if let Some(known) = self.words.get(word) {
                terms.extend(known);
            } else {
                let prefix = word
                    .char_indices()
                    .nth(PREFIX_CHARS - 1)
                    .map(|(at, c)| (hash(&format!("{}*", &word[..at + c.len_utf8()])), PREFIX_WEIGHT));
                self.words.insert(
                    word.to_owned(),
                    [(hash(&self.stemmer.stem(word)), 1.0)].into_iter().chain(prefix).collect(),
                );
                terms.extend(&self.words[word]);
            }
        }
        for run in text.split(|c| !is_unspaced(c)).filter(|run| !run.is_empty()) {
            let chars: Vec<char> = run.chars().collect();
            for (width, weight) in [(1, PREFIX_WEIGHT), (2, 1.0)] {
                terms.extend(
                    chars.windows(width).map(|part| (hash(&part.iter().collect::<String>()), weight)),
                );
            }
        }
        terms
    }

    fn skill(&mut self, skill: &Skill) -> Terms {
        let manifest = skill.manifest_in(&skill.folder).ok().filter(|manifest| manifest.allows(Tool::Load));
        let body = manifest.map(|manifest| manifest.body).unwrap_or_default();
        let body = &body[..(0..=BODY_BYTES).rfind(|at| body.is_char_boundary(*at)).unwrap_or_default()];
        let mut terms: Vec<(u32, f32)> = Vec::new();
        for (text, (weight, usual_length)) in
            [(skill.name.as_str(), NAME), (&skill.description, DESCRIPTION), (body, BODY)]
        {
            let found = self.read(text);
            let length: f32 = found.iter().map(|(_, weight)| weight).sum();
            let weight = weight / (1.0 - LENGTH_EFFECT + LENGTH_EFFECT * length / usual_length);
            terms.extend(found.iter().map(|(term, _)| (*term, weight)));
        }
        terms.sort_unstable_by_key(|(term, _)| *term);
        let summed = terms
            .chunk_by(|a, b| a.0 == b.0)
            .map(|same| (same[0].0, same.iter().map(|(_, weight)| weight).sum()));
        let mut terms: Vec<(u32, f32)> = summed.collect();
        if terms.len() > MAX_TERMS {
            terms.select_nth_unstable_by(MAX_TERMS, |a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
            terms.truncate(MAX_TERMS);
            terms.sort_unstable_by_key(|(term, _)| *term);
        }
        Terms(
            terms
                .iter()
                .map(|(term, weight)| (term << 8 | u32::from((weight * 16.0).ceil() as u8)).to_be_bytes())
                .collect(),
        )
    }
}

/// Reads a large catalog on several threads. What a thread leaves undone is read when it is needed.
fn read_ahead(skills: &[&Skill]) {
    let unread: Vec<&&Skill> = skills.iter().filter(|skill| skill.terms.get().is_none()).collect();
    let threads = crate::host::processors().min(8);
    std::thread::scope(|scope| {
        for share in unread.chunks(unread.len().div_ceil(threads).max(1)).filter(|share| share.len() > 100) {
            _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                let mut reader = Reader::new();
                for skill in share {
                    _ = skill.terms.get_or_init(|| reader.skill(skill));
                }
            });
        }
    });
}

/// For each wanted term, the place of each skill that has it, and its frequency there.
fn holders(known: &[&Terms], wanted: &[(u32, f32)]) -> Vec<Vec<(usize, f32)>> {
    let mut holders = vec![Vec::new(); wanted.len()];
    // A skill at a time, so that its terms are fetched from memory once.
    for (place, terms) in known.iter().enumerate() {
        for (frequency, holders) in terms.frequencies(wanted.iter().map(|(term, _)| *term)).zip(&mut holders)
        {
            holders.extend(frequency.map(|frequency| (place, frequency)));
        }
    }
    holders
}

impl Catalog {
    /// The skills that match `query`, the best first; for a blank query, all of them by name. Skills that
    /// are hidden from models are left out. The first search reads every manifest, and blocks meanwhile.
    pub fn search(&self, query: &str) -> Vec<&Skill> {
        let mut skills: Vec<&Skill> = self.skills.iter().filter(|skill| !skill.hidden_from_model).collect();
        skills.sort_by(|a, b| a.name.cmp(&b.name));
        if query.trim().is_empty() {
            return skills;
        }
        read_ahead(&skills);
        let mut reader = Reader::new();
        let known: Vec<&Terms> =
            skills.iter().map(|skill| skill.terms.get_or_init(|| reader.skill(skill))).collect();
        let mut wanted = reader.read(&query.chars().take(2000).collect::<String>());
        wanted.sort_by_key(|(term, _)| *term);
        wanted.dedup_by_key(|(term, _)| *term);
        let whole = fold(query.trim());
        let mut scores: Vec<f32> = skills
            .iter()
            .map(|skill| if fold(&skill.name) == whole || skill.id == whole { 1000.0 } else { 0.0 })
            .collect();
        for ((_, weight), holders) in wanted.iter().zip(holders(&known, &wanted)) {
            let rarity = ((skills.len() as f32 + 1.0) / (holders.len() as f32 + 0.5)).ln();
            for (place, frequency) in &holders {
                scores[*place] += weight * rarity * frequency / (frequency + SATURATION)
            }
        }
        let mut ranked: Vec<(f32, &Skill)> =
            scores.into_iter().zip(skills).filter(|(score, _)| *score > 0.0).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        ranked.into_iter().map(|(_, skill)| skill).collect()
    }
}
