#!lua flags=allow-oom
-- Trim the archived stream entries, and read the next ones. KEYS: 2 the stream.
-- ARGV: 2 and 3 the sequence number and token of the last archived entry; 4 a soft byte limit.
-- Returns the state, the epoch, the token that precedes the first returned entry, the last entry's
-- sequence number and token, and one array of records per entry.
local PREVIOUS_TOKEN_INDEX, TOKEN_INDEX, RECORDS_INDEX = 2, 4, 8
local stream_key, last_sequence, last_token = KEYS[2], ARGV[2], ARGV[3]
local archived_id = last_sequence .. '-0'
local archived_entry = redis.call('XRANGE', stream_key, archived_id, archived_id)[1]
-- With a different token, this is not the entry that SQL has.
if archived_entry and archived_entry[2][TOKEN_INDEX] == last_token then
  redis.call('XTRIM', stream_key, 'MINID', last_sequence .. '-1')
end

local previous_token, record_arrays, remaining_bytes = nil, {}, tonumber(ARGV[4])
repeat
  local entries = redis.call('XRANGE', stream_key, last_sequence .. '-1', '+', 'COUNT', 20)
  for _, entry in ipairs(entries) do
    local fields = entry[2]
    previous_token = previous_token or fields[PREVIOUS_TOKEN_INDEX]
    last_sequence, last_token = string.sub(entry[1], 1, -3), fields[TOKEN_INDEX]
    record_arrays[#record_arrays + 1] = fields[RECORDS_INDEX]
    remaining_bytes = remaining_bytes - #fields[RECORDS_INDEX]
  end
until #entries == 0 or remaining_bytes <= 0
previous_token = previous_token or entry_token or ''
return {state or '', epoch or '', previous_token, last_sequence, last_token, record_arrays}
