description: Tells when the export of orders changes its columns.
source: data/orders
