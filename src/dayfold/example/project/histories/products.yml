description: Every price that a product has had.
source: raw.products
unique_key: product_id
skip_bad: true
