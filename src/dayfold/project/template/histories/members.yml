# yaml-language-server: $schema=../schemas/history.json
source: raw.members
unique_key: member_id
