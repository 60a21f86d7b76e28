# yaml-language-server: $schema=../schemas/drift.json
description: Logs each change in the columns of the members' files.
source: "{files}/members"
