//! Slim Fly (Besta and Hoefler, 2014): the McKay-Miller-Širáň graph of a prime power q. It has 2q²
//! switches, any two of which are at most two cables apart.

use softib_wire::Speed;

use super::RecipeError;
use super::builder::{Builder, too_many};
use super::options::Options;
use crate::Topology;

pub(super) const KEYS: &[&str] = &["hosts", "q", "hosts-per-switch", "radix"];

/// Above this, the switches alone need more LIDs than there are.
const MAX_Q: usize = 151;
const USUAL_Q: usize = 5;

pub(super) fn build(options: &Options) -> Result<Topology, RecipeError> {
    let mut builder = Builder::new(options, Speed::Edr, 8)?;
    let per_switch = options.number("hosts-per-switch", 1..=builder.radix)?;
    // Half as many hosts as cables to switches is the balance that the paper gives.
    let capacity = |q: usize| 2 * q * q * per_switch.unwrap_or(degree(q).div_ceil(2));
    let sizes = || (3..=MAX_Q).filter(|&q| prime_of(q).is_some());
    let hosts = options.hosts()?;
    let q = match (options.number("q", 3..=MAX_Q)?, hosts) {
        (Some(q), _) => q,
        (None, None) => USUAL_Q,
        (None, Some(hosts)) => {
            let fitting = || sizes().filter(|&q| degree(q) + capacity(q) / (2 * q * q) <= builder.radix);
            let most = fitting().map(capacity).max().unwrap_or(1);
            let too_many = || too_many(hosts, most, &format!("a Slim Fly of radix {}", builder.radix));
            fitting().find(|&q| capacity(q) >= hosts).ok_or_else(too_many)?
        }
    };
    let Some(field) = Field::new(q) else {
        let expected = "a prime power from 3 on: 3, 4, 5, 7, 8, 9, 11, 13, 16, 17, ...".to_owned();
        return Err(RecipeError::BadValue { key: "q", value: q.to_string(), expected });
    };
    let hosts = hosts.unwrap_or(capacity(q));
    builder.check_size(2 * q * q, hosts)?;
    builder.check_ports(hosts.div_ceil(2 * q * q), degree(q))?;

    let switches = builder.switches("switch", 1, 2 * q * q);
    builder.attach_hosts(&switches, hosts);
    let at = |side: usize, x: usize, y: usize| switches[(side * q + x) * q + y];
    let plane = || (0..q).flat_map(|x| (0..q).map(move |y| (x, y)));
    for (side, steps) in field.generators().iter().enumerate() {
        for (x, y) in plane() {
            let above = steps.iter().map(|&step| field.add(y, step)).filter(|&other| other > y);
            above.for_each(|other| builder.join(at(side, x, y), at(side, x, other), 1));
        }
    }
    // A point is joined to each line that passes through it.
    for (slope, offset) in plane() {
        (0..q).for_each(|x| {
            builder.join(at(0, x, field.add(field.times(slope, x), offset)), at(1, slope, offset), 1)
        });
    }
    Ok(builder.finish())
}

fn degree(q: usize) -> usize {
    q + if q % 4 == 1 { (q - 1) / 2 } else { q.div_ceil(2) }
}

fn prime_of(q: usize) -> Option<usize> {
    let prime = (2..=q).find(|&factor| q.is_multiple_of(factor))?;
    (prime.pow(q.ilog(prime)) == q).then_some(prime)
}

/// The field of q elements. Each is a polynomial, written as a number in the base of q's prime.
struct Field {
    prime: usize,
    /// The powers of a primitive element, from the 0th on.
    powers: Vec<usize>,
    logarithms: Vec<usize>,
}

impl Field {
    fn new(q: usize) -> Option<Self> {
        let mut field = Self { prime: prime_of(q)?, powers: Vec::new(), logarithms: vec![0; q] };
        // Tries each value for the power of x that overflows, until x's powers are all the elements.
        let powers = (1..q).find_map(|overflow| {
            let times_x = |&value: &usize| {
                let shifted = value * field.prime;
                Some((0..shifted / q).fold(shifted % q, |sum, _| field.add(sum, overflow)))
            };
            let powers: Vec<_> = std::iter::successors(Some(1), times_x).take(q).collect();
            (powers[q - 1] == 1 && !powers[1..q - 1].contains(&1)).then(|| powers[..q - 1].to_vec())
        })?;
        powers.iter().enumerate().for_each(|(exponent, &power)| field.logarithms[power] = exponent);
        Some(Self { powers, ..field })
    }

    fn add(&self, a: usize, b: usize) -> usize {
        match a + b {
            0 => 0,
            sum => sum % self.prime + self.prime * self.add(a / self.prime, b / self.prime),
        }
    }

    fn times(&self, a: usize, b: usize) -> usize {
        if a == 0 || b == 0 { 0 } else { self.power(self.logarithms[a] + self.logarithms[b]) }
    }

    fn power(&self, exponent: usize) -> usize {
        self.powers[exponent % self.powers.len()]
    }

    /// For each side of the graph, the differences at which two switches of a column are joined.
    fn generators(&self) -> [Vec<usize>; 2] {
        let q = self.logarithms.len();
        let exponents: Vec<_> = match q % 4 {
            3 => (0..q / 2).step_by(2).chain((q / 2..q - 1).step_by(2)).collect(),
            _ => (0..q - 1).step_by(2).collect(),
        };
        [0, 1].map(|shift| exponents.iter().map(|exponent| self.power(exponent + shift)).collect())
    }
}
