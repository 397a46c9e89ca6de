# Two choices, in a fixed order.
image: ami-0123456789abcdef0
subnet: subnet-0123456789abcdef0
choices:
  instance_types: [m5.large, m6i.large]
