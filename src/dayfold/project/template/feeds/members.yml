# yaml-language-server: $schema=../schemas/feed.json
# With no options, this loads <files>/members/YYYYMMDD/* into raw.members.
{}
