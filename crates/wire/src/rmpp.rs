//! Which MADs are segments of a longer message, under the reliable multi-packet protocol (IBA 13.6).

/// Where the RMPP header's flags are in a MAD.
pub const FLAGS: usize = 26;
/// The flag that makes the rest of the RMPP header count.
pub const ACTIVE: u8 = 1;
/// Where the RMPP header ends. Linux sends no MAD that is shorter.
pub const HEADER_END: usize = 36;

/// Whether a class's MADs carry a vendor's OUI.
pub fn names_vendor(class: u8) -> bool {
    (0x30..=0x4f).contains(&class)
}

/// Where the data begins, in a class that uses RMPP.
pub fn data_offset(class: u8) -> Option<usize> {
    match class {
        0x03 => Some(crate::sa::HEADER_SIZE),
        0x06 | 0x10 | 0x12 => Some(64),
        _ => names_vendor(class).then_some(40),
    }
}

/// Whether the message that starts with these bytes travels by RMPP.
pub fn is_active(bytes: &[u8]) -> bool {
    bytes.get(FLAGS).is_some_and(|flags| flags & ACTIVE != 0 && data_offset(bytes[1]).is_some())
}
