//! Exact arithmetic on Kubernetes quantities.

/// A non-negative quantity in thousandths, rounded up as Kubernetes does. `None` if it is not one.
pub fn parse_quantity(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = text.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

    let (power_of_1024, power_of_10) = scale(suffix)?;
    let value = digits.checked_mul(1024u128.pow(power_of_1024))?;
    let shift = i64::from(power_of_10) + 3 - i64::try_from(fraction.len()).ok()?;
    let factor = 10u128.checked_pow(u32::try_from(shift.unsigned_abs()).ok()?)?;
    if shift >= 0 { value.checked_mul(factor) } else { Some(value.div_ceil(factor)) }
}

fn scale(suffix: &str) -> Option<(u32, i32)> {
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    if let Some((power, _)) = (1..).zip(binary).find(|(_, name)| *name == suffix) {
        return Some((power, 0));
    }
    if let Some((power, _)) = (-3..).zip(decimal).find(|(_, name)| *name == suffix) {
        return Some((0, power * 3));
    }
    Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
}

/// A size for people to read, such as `1.5Gi`.
pub fn format_bytes(bytes: u64) -> String {
    let units = [("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)];
    let Some((unit, shift)) = units.into_iter().find(|(_, shift)| bytes >> shift > 0) else {
        return bytes.to_string();
    };
    let tenths = (u128::from(bytes) * 10) >> shift;
    match tenths % 10 {
        0 => format!("{}{unit}", tenths / 10),
        rest => format!("{}.{rest}{unit}", tenths / 10),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_amount_are_equal() {
        let pairs = [
            ("1Gi", "1024Mi"),
            ("0.5", "500m"),
            ("1.5Gi", "1610612736"),
            ("1e3", "1k"),
            ("1E", "1E18"),
            ("1n", "1m"),
            ("+.5Ki", "512"),
        ];
        for (left, right) in pairs {
            assert!(parse_quantity(left).is_some(), "{left}");
            assert_eq!(parse_quantity(left), parse_quantity(right), "{left} and {right}");
        }
        assert_eq!(parse_quantity("1Ei"), Some(1000 << 60));
    }

    #[test]
    fn nonsense_and_overflow_are_refused() {
        for text in ["", ".", "Gi", "1GB", "1 Gi", "-1", "1.2.3", "1e", "1e99", "1e2147483647"] {
            assert_eq!(parse_quantity(text), None, "{text}");
        }
    }

    #[test]
    fn sizes_read_well() {
        assert_eq!([3 << 29, 10 << 30, 12].map(format_bytes), ["1.5Gi", "10Gi", "12"]);
    }
}
