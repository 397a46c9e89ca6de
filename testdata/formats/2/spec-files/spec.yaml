# A VM in the account of `vmdriver serve --mock`:
#
#   vmdriver create web-1 --cluster demo --file examples/spec.yaml --wait
image: ami-0123456789abcdef0
instance_type: m5.large
instance_profile: nodes
subnet: subnet-0123456789abcdef0
security_groups: [sg-0123456789abcdef0]
block_devices:
  # With no device_name, this is the image's root device.
  - size_gib: 50
    volume_type: gp3
    encrypted: true
metadata_options:
  tokens_required: true
  hop_limit: 2
tags:
  team: platform
  cost-centre: 4711
