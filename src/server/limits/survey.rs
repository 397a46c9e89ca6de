//! Counts what a request holds while it is still bytes.
//!
//! Two bytes on the wire can decode to a struct of two hundred, so the size of a message says little
//! about the memory that it will take. The contract's descriptors drive the count, so it covers
//! every list and map of every request, also one that is added later.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use crate::{Error, Reason};

/// Several times what EC2 takes in any list: 128 volumes, 80 interfaces, 50 tags.
const MAX_ITEMS: usize = 1_000;
/// The limit for all of a request's lists and maps together.
const MAX_ITEMS_IN_ALL: usize = 10_000;
/// This map may be longer: a caller may pass its whole environment, and EC2 never sees it.
const WITHOUT_OWN_LIMIT: &str = "vmdriver.v1.ConvertSpecsRequest.variables";
/// No decoded item is larger than this.
const ITEM_BYTES: usize = 256;
/// A launch's text is also in the SDK's input, and percent-encoded in the body for EC2.
const COPIES_OF_TEXT: usize = 3;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Survey {
    items: usize,
    text_bytes: usize,
}

impl Survey {
    /// Refuses a message that has too many items, or that is not protobuf.
    pub fn of(message: &[u8], shape: &MessageDescriptor) -> Result<Self, Error> {
        let mut survey = Self::default();
        survey.add(message, shape, &String::new)?;
        Ok(survey)
    }

    /// The memory of the request's items and text, once they are decoded.
    pub fn decoded_bytes(&self) -> usize {
        self.items * ITEM_BYTES + self.text_bytes
    }

    /// The memory that a call may need for the request, besides its size on the wire.
    pub fn extra_bytes(&self) -> usize {
        self.items * ITEM_BYTES + self.text_bytes * COPIES_OF_TEXT
    }

    /// The contract has no message that holds itself, which bounds the recursion.
    fn add(
        &mut self,
        mut rest: &[u8],
        shape: &MessageDescriptor,
        parent: &dyn Fn() -> String,
    ) -> Result<(), Error> {
        let mut lengths = Vec::new();
        while !rest.is_empty() {
            let (number, content) = next_field(&mut rest).ok_or_else(not_protobuf)?;
            // Unknown fields are skipped by the decoder, and numbers take no memory of their own.
            let Some((field, content)) = shape.get_field(number).zip(content) else { continue };
            let path = || format!("{}{}", parent(), field.name());
            let index = self.count(&field, &mut lengths, &path)?;
            match field.kind() {
                Kind::Message(inner) => self.add(content, &inner, &|| match index {
                    Some(index) => format!("{}[{index}].", path()),
                    None => format!("{}.", path()),
                })?,
                Kind::String => self.text_bytes += content.len(),
                _ => {}
            }
        }
        Ok(())
    }

    /// Counts one more item of a list or map, and returns its index. `lengths` is by field number.
    fn count(
        &mut self,
        field: &FieldDescriptor,
        lengths: &mut Vec<usize>,
        path: &dyn Fn() -> String,
    ) -> Result<Option<usize>, Error> {
        if !field.is_list() && !field.is_map() {
            return Ok(None);
        }
        let number = field.number() as usize;
        lengths.resize(lengths.len().max(number + 1), 0);
        let index = lengths[number];
        lengths[number] += 1;
        self.items += 1;
        if index == MAX_ITEMS && field.full_name() != WITHOUT_OWN_LIMIT {
            return Err(Error::invalid(path(), format_args!("has more than {MAX_ITEMS} items")));
        }
        if self.items > MAX_ITEMS_IN_ALL {
            let problem = format_args!("brings the request to more than {MAX_ITEMS_IN_ALL} items");
            return Err(Error::invalid(path(), problem));
        }
        Ok(Some(index))
    }
}

/// Takes one field off `rest`: its number, and its content if that is text, bytes or a message.
fn next_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, Option<&'a [u8]>)> {
    let (number, wire_type) = decode_key(rest).ok()?;
    if wire_type != WireType::LengthDelimited {
        skip_field(wire_type, number, rest, DecodeContext::default()).ok()?;
        return Some((number, None));
    }
    let length = usize::try_from(decode_varint(rest).ok()?).ok()?;
    Some((number, Some(rest.split_off(..length)?)))
}

/// This cannot be left to the decoder, which builds a field that overruns its message before it
/// notices.
fn not_protobuf() -> Error {
    Error::new(Reason::InvalidRequest, "the request cannot be read: it is not valid protobuf")
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::v1::{self, BlockDevice, CreateVmRequest, NetworkInterface, VmSpec};

    fn survey(message: &[u8]) -> Result<Survey, Error> {
        Survey::of(message, &v1::descriptor("CreateVmRequest"))
    }

    fn request(spec: VmSpec) -> Vec<u8> {
        CreateVmRequest { spec: Some(spec), ..Default::default() }.encode_to_vec()
    }

    #[test]
    fn items_and_text_are_counted_at_every_depth() {
        let interface =
            NetworkInterface { security_groups: vec!["ab".into(); 2], ..Default::default() };
        let spec = VmSpec {
            network_interfaces: vec![interface],
            tags: [("k".into(), "vv".into())].into(),
            user_data: vec![0; 100],
            monitoring: Some(true),
            ..VmSpec::default()
        };
        assert_eq!(survey(&request(spec)), Ok(Survey { items: 4, text_bytes: 7 }));
        let sizes = [size_of::<BlockDevice>(), size_of::<NetworkInterface>()];
        assert!(sizes.iter().chain(&[size_of::<v1::AssumeRole>()]).all(|&it| it <= ITEM_BYTES));
    }

    #[test]
    fn a_list_that_comes_in_parts_is_bounded_too() {
        // Protobuf merges the two specs of a message that has the field twice.
        let block_devices = vec![BlockDevice::default(); MAX_ITEMS];
        let part = request(VmSpec { block_devices, ..VmSpec::default() });
        assert!(survey(&part.repeat(10)).is_ok());
        assert_eq!(survey(&part.repeat(11)).unwrap_err().field(), "spec.block_devices");
    }

    #[test]
    fn a_field_that_overruns_its_message_is_refused() {
        // A spec of two bytes, which begin an interface of four.
        let overrun = [3 << 3 | 2, 2, 6 << 3 | 2, 4, 2 << 3 | 2, 0, 2 << 3 | 2, 0];
        assert_eq!(survey(&overrun), Err(not_protobuf()));
    }
}
