#!lua
-- Compare-and-set a batch of decisions, apply its counter deltas, and append one stream entry.
-- With the shebang, a Redis that is out of memory rejects the script before its first write.
-- KEYS: 2 the stream; then one per decision; then the two counter keys of each slot.
-- ARGV: 2 the entry token; 3 the header; 4 the new records, concatenated.
-- Returns the zero-based indices of the conflicting decisions. If there is any, nothing is written.
local fence_error = check_fence()
if fence_error then return fence_error end

local INSERT_VERSION, BUSY_SLOT_COUNTER_COUNT = -1, 24
local SHOWN_INDEX, CLICKED_INDEX, VERSION_INDEX = 17, 18, 20

-- Release 0.1.0 stored no version, so for its records it is derived as in `Decision.version`.
local function decode_version(record)
  local fields = cmsgpack.unpack(record)
  local shown, clicked = fields[SHOWN_INDEX], fields[CLICKED_INDEX]
  return fields[VERSION_INDEX] or (clicked and 1 + #clicked + (shown and 1 or 0)) or 0
end

-- Redis stores a small hash as a list, in which each access is a linear search. A field longer than
-- hash-max-listpack-value converts it to a hash table, which is worth its memory for a busy slot.
local function convert_to_hash_table(key)
  if redis.call('OBJECT', 'ENCODING', key) == 'listpack' then
    local long_field = string.rep('-', 1024)
    redis.call('HSET', key, long_field, 0)
    redis.call('HDEL', key, long_field)
  end
end

local expected_versions, record_lengths, expiry_times, min_expiry_time, slot_deltas = unpack(
  cmsgpack.unpack(ARGV[3]))
local decision_count, now_ms = #expected_versions, get_time_ms()
-- The key would expire immediately, so a retried insert would be counted twice.
if min_expiry_time ~= '' and tonumber(min_expiry_time) <= now_ms then
  return redis.error_reply('LATE a decision has expired according to the Redis clock')
end

local conflicting_indices = {}
for offset = 0, decision_count - 1, MAX_ARGUMENTS do
  local last_index = math.min(offset + MAX_ARGUMENTS, decision_count)
  for i, record in ipairs(redis.call('MGET', unpack(KEYS, offset + 3, last_index + 2))) do
    if (record and decode_version(record) or INSERT_VERSION) ~= expected_versions[offset + i] then
      conflicting_indices[#conflicting_indices + 1] = offset + i - 1
    end
  end
end
if #conflicting_indices > 0 then return conflicting_indices end

local records, record_end = ARGV[4], 0
for i = 1, decision_count do
  local record = string.sub(records, record_end + 1, record_end + record_lengths[i])
  record_end = record_end + record_lengths[i]
  if expected_versions[i] == INSERT_VERSION then
    redis.call('SET', KEYS[i + 2], record, 'PXAT', expiry_times[i])
  else
    redis.call('SET', KEYS[i + 2], record, 'KEEPTTL')
  end
end
for i, deltas in ipairs(slot_deltas) do
  local key_index = decision_count + 2 * i + 1
  if #deltas[1] >= BUSY_SLOT_COUNTER_COUNT then convert_to_hash_table(KEYS[key_index]) end
  increment_counters(KEYS[key_index], KEYS[key_index + 1], deltas[1], deltas[2], now_ms)
end
-- Readers access these fields by index, so their order is part of the layout.
redis.call('XADD', KEYS[2], string.format('%d-0', entry_sequence + 1), 'after', entry_token,
  'link', ARGV[2], 'at', now_ms, 'decisions', pack_array(decision_count, records))
redis.call('HSET', head_key, 'seq', entry_sequence + 1, 'link', ARGV[2], 'changes', update_sequence)
return conflicting_indices
