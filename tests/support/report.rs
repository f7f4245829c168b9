//! Reads what the verbs programs print.

/// The values of every `key: value` line, as `ibv_devinfo` and `ibstat` print them.
pub fn values<'a>(text: &'a str, key: &str) -> Vec<&'a str> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.filter(|(name, _)| name.trim() == key).map(|(_, value)| value.trim()).collect()
}

/// The rows of perftest's table. Each starts with the message size and the number of messages.
pub fn perftest_rows(text: &str) -> Vec<Vec<f64>> {
    let table = text.lines().skip_while(|line| !line.contains("#bytes"));
    let numbers = |line: &str| line.split_whitespace().map_while(|word| word.parse().ok()).collect();
    table.map(numbers).filter(|row: &Vec<f64>| row.len() >= 2).collect()
}
