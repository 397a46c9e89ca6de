//! The flag that says which of the driver's optional features are in use.

use clap::ValueEnum;

use crate::ec2::Feature;

#[derive(clap::Args)]
pub struct Features {
    /// The optional features in use, with commas between them [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    features: Vec<Name>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Name {
    /// Only create, get, list, watch and delete
    None,
    /// ValidateVm
    Validate,
    /// Images, subnets and groups by name or tag, and fallback
    Choices,
    /// DiagnoseVm, which reads the console
    Diagnose,
    /// Spot interruptions, scheduled events and failed status checks
    Notices,
    /// Specs that set source_dest_check
    SourceDestCheck,
    /// Specs that ask for IPv6 prefixes
    Ipv6Prefixes,
    /// UpdateVmTags, and the Name tag of VMs that share a launch
    Tags,
}

impl Features {
    pub fn in_use(&self) -> Vec<Feature> {
        let names = if self.features.is_empty() { Name::value_variants() } else { &self.features };
        let feature = |name: &Name| match name {
            Name::None => None,
            Name::Validate => Some(Feature::Validation),
            Name::Choices => Some(Feature::Choices),
            Name::Diagnose => Some(Feature::Diagnosis),
            Name::Notices => Some(Feature::Notices),
            Name::SourceDestCheck => Some(Feature::SourceDestCheck),
            Name::Ipv6Prefixes => Some(Feature::Ipv6Prefixes),
            Name::Tags => Some(Feature::TagChanges),
        };
        names.iter().filter_map(feature).collect()
    }
}
