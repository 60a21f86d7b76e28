name: shop
end: 2024-01-31  # the example's data stops here; a live project leaves this out
