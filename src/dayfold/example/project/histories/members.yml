description: Every state that a member has been in.
source: data/members
unique_key: member_id
