#!lua flags=allow-oom
-- Read a page of the counters that changed after a cursor.
-- KEYS: 2 and 3 the slot's counter keys.
-- ARGV: 2 the cursor's epoch; 3 the cursor's sequence number.
-- Returns the epoch, the last sequence number, the keys, the values, 1 on the last page, and the
-- checksum.
local fence_error = check_fence()
if fence_error then return fence_error end

local PAGE_SIZE = 1000
local counters_key, updates_key = KEYS[2], KEYS[3]
local start_sequence = ARGV[2] == epoch and ARGV[3] or '0'
local keys = redis.call(
  'ZRANGE', updates_key, '(' .. start_sequence, '+inf', 'BYSCORE', 'LIMIT', 0, PAGE_SIZE)
local checksum = redis.call('HGET', counters_key, 'sum') or '0'
if #keys == 0 then return {epoch, start_sequence, '', '', 1, checksum} end
local values = redis.call('HMGET', counters_key, unpack(keys))
local last_sequence = redis.call('ZSCORE', updates_key, keys[#keys])
local is_complete = #keys < PAGE_SIZE and 1 or 0
return {
  epoch, last_sequence, table.concat(keys, ' '), table.concat(values, ' '), is_complete, checksum}
