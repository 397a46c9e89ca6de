# A VM by names and tags, with fallback, in the account of `vmdriver serve --mock`:
#
#   vmdriver resolve --cluster demo --file examples/choices.yaml
#   vmdriver create web-1 --cluster demo --file examples/choices.yaml --wait
instance_profile: nodes
metadata_options:
  tokens_required: true
  hop_limit: 2
choices:
  # The newest of these, for each type's architecture.
  image: {name: node-*, owners: [self]}
  instance_types: [m6i.large, m7g.large]
  subnets:
    tags: {tier: nodes}
  security_groups:
    - tags: {tier: nodes}
  markets: [spot, on-demand]
