//! The parameters of a statement whose plan is kept.

use super::Token;

/// Gives each use of `$1`, `$2`, ... a number of its own and its type from `types`, since DuckDB
/// keeps no plan in which a parameter recurs or has an open type. Returns the new text, and for
/// each new parameter the position of the one that it stands for.
pub fn spread_parameters(sql: &str, tokens: &[Token<'_>], types: &[&str]) -> (String, Vec<usize>) {
    let (mut spread, mut positions, mut copied) = (String::new(), Vec::new(), 0);
    for pair in tokens.windows(2).filter(|pair| pair[0].text == "$") {
        let number = pair[1].text.parse::<usize>();
        if let Some(number) = number.ok().filter(|n| (1..=types.len()).contains(n)) {
            positions.push(number - 1);
            spread += &sql[copied..pair[0].start];
            spread += &format!("(${}::{})", positions.len(), types[number - 1]);
            copied = pair[1].start + pair[1].text.len();
        }
    }
    (spread + &sql[copied..], positions)
}
