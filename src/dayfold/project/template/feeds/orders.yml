# yaml-language-server: $schema=../schemas/feed.json
description: Each day's orders, from a system that writes no header.
format: headless
columns:
  - {name: order_id, from: $1, type: integer}
  - {name: member_id, from: $2, type: integer}
  - {name: amount, from: $4, type: "decimal(10,2)"}
  - {name: ships_on, from: $3, type: date}
