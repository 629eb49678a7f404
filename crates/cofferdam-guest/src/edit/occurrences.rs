//! Finds the old lines of all hunks in one pass over the file: Aho-Corasick with lines for letters.

use std::collections::HashMap;

use super::hunk::Hunk;
use super::lines;

const ROOT: u32 = 0;

pub struct Occurrences {
    /// For each hunk, its pattern and that pattern's length. Equal hunks share a pattern.
    hunks: Vec<(usize, usize)>,
    /// For each pattern, the ascending line counts at which it is the longest one to end. Recording
    /// only the longest keeps this to one entry per line however repetitive the file is.
    ends: Vec<Vec<u32>>,
    /// For each pattern, those that occur and end with it, itself included.
    suffix_of: Vec<Vec<u32>>,
}

impl Occurrences {
    /// Lines are equal if their `key`s are.
    pub fn new(text: &[u8], hunks: &[Hunk], key: fn(&[u8]) -> &[u8]) -> Self {
        let mut letters: HashMap<&[u8], u32> = HashMap::new();
        let mut words = vec![Vec::new(); hunks.len()];
        for (word, hunk) in words.iter_mut().zip(hunks) {
            for line in hunk.old_lines() {
                let unused = letters.len() as u32;
                word.push(*letters.entry(key(line.text)).or_insert(unused));
            }
        }
        let (trie, last_nodes) = Trie::new(&words);

        // Pattern 0 is the empty one, which stands for "none".
        let mut pattern_nodes = [&[ROOT], &last_nodes[..]].concat();
        pattern_nodes.sort_unstable();
        pattern_nodes.dedup();
        let mut longest: Vec<u32> = Vec::with_capacity(trie.fallback.len());
        for (node, &fallback) in trie.fallback.iter().enumerate() {
            let own = pattern_nodes.binary_search(&(node as u32));
            longest.push(own.map_or_else(|_| longest[fallback as usize], |pattern| pattern as u32));
        }

        let mut ends = vec![Vec::new(); pattern_nodes.len()];
        let mut node = ROOT;
        for (index, line) in lines::split(text).enumerate() {
            node = letters.get(key(line.text)).map_or(ROOT, |&letter| trie.step(node, letter));
            match longest[node as usize] {
                0 => {}
                pattern => ends[pattern as usize].push(index as u32 + 1),
            }
        }

        let mut suffix_of = vec![Vec::new(); pattern_nodes.len()];
        for pattern in (0..ends.len()).filter(|&pattern| !ends[pattern].is_empty()) {
            let mut suffix = pattern;
            while suffix != 0 {
                suffix_of[suffix].push(pattern as u32);
                suffix = longest[trie.fallback[pattern_nodes[suffix] as usize] as usize] as usize;
            }
        }
        let patterns = last_nodes.iter().map(|&node| longest[node as usize] as usize);
        Self { hunks: patterns.zip(words.iter().map(Vec::len)).collect(), ends, suffix_of }
    }

    /// The first occurrence that starts at or after `line`.
    pub fn first_from(&self, hunk: usize, line: usize) -> Option<usize> {
        self.split_ends(hunk, line)
            .filter_map(|(_, later)| later.first())
            .min()
            .map(|end| self.start(hunk, end))
    }

    /// The last occurrence that starts before `line`.
    pub fn last_before(&self, hunk: usize, line: usize) -> Option<usize> {
        self.split_ends(hunk, line)
            .filter_map(|(earlier, _)| earlier.last())
            .max()
            .map(|end| self.start(hunk, end))
    }

    /// The number of binary searches in one look-up.
    pub fn cost(&self, hunk: usize) -> usize {
        self.suffix_of[self.hunks[hunk].0].len()
    }

    fn start(&self, hunk: usize, end: &u32) -> usize {
        *end as usize - self.hunks[hunk].1
    }

    fn split_ends(&self, hunk: usize, line: usize) -> impl Iterator<Item = (&[u32], &[u32])> {
        self.suffix_of[self.hunks[hunk].0].iter().map(move |&pattern| {
            let ends = &self.ends[pattern as usize];
            ends.split_at(ends.partition_point(|end| self.start(hunk, end) < line))
        })
    }
}

struct Trie {
    edges: HashMap<(u32, u32), u32>,
    /// For each node, the node of its longest proper suffix, which always has a lower number.
    fallback: Vec<u32>,
}

impl Trie {
    /// Also returns the node at which each word ends.
    fn new(words: &[Vec<u32>]) -> (Self, Vec<u32>) {
        let mut trie = Self { edges: HashMap::new(), fallback: vec![ROOT] };
        let mut nodes = vec![ROOT; words.len()];
        let mut unfinished: Vec<usize> = (0..words.len()).collect();
        let mut depth = 0;
        // Level by level, so that a node's fallback exists before the node does.
        while !unfinished.is_empty() {
            unfinished.retain(|&word| {
                let Some(&letter) = words[word].get(depth) else { return false };
                nodes[word] = trie.child(nodes[word], letter);
                true
            });
            depth += 1;
        }
        (trie, nodes)
    }

    fn child(&mut self, parent: u32, letter: u32) -> u32 {
        if let Some(&child) = self.edges.get(&(parent, letter)) {
            return child;
        }
        let child = self.fallback.len() as u32;
        let fallback = if parent == ROOT { ROOT } else { self.step(self.fallback[parent as usize], letter) };
        self.fallback.push(fallback);
        self.edges.insert((parent, letter), child);
        child
    }

    fn step(&self, mut node: u32, letter: u32) -> u32 {
        loop {
            match self.edges.get(&(node, letter)) {
                Some(&next) => return next,
                None if node == ROOT => return ROOT,
                None => node = self.fallback[node as usize],
            }
        }
    }
}
