#!lua flags=allow-oom
-- Add each source counter to its target, and delete the source. The checksum is unchanged, so a
-- reader that still holds a source detects the difference, and reads all counters again.
-- KEYS: 2 and 3 the slot's counter keys. ARGV: 2 the source keys; 3 the target keys.
local fence_error = check_fence()
if fence_error then return fence_error end

local source_keys, target_keys = cmsgpack.unpack(ARGV[2]), cmsgpack.unpack(ARGV[3])
local amounts_by_key, amount_sum = {}, 0
for i, source_key in ipairs(source_keys) do
  local value = redis.call('HGET', KEYS[2], source_key)
  if value then
    amounts_by_key[target_keys[i]] = (amounts_by_key[target_keys[i]] or 0) + value
    amount_sum = amount_sum + value
    redis.call('HDEL', KEYS[2], source_key)
    redis.call('ZREM', KEYS[3], source_key)
  end
end

local keys, amounts = {}, {}
for key, amount in pairs(amounts_by_key) do
  keys[#keys + 1], amounts[#amounts + 1] = key, amount
end
if #keys > 0 then
  increment_counters(KEYS[2], KEYS[3], keys, amounts, get_time_ms())
  redis.call('HINCRBY', KEYS[2], 'sum', string.format('%d', -amount_sum))
  redis.call('HSET', head_key, 'changes', update_sequence)
end
