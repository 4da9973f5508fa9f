-- Prepended to every script. KEYS[1] is a partition's head key, and ARGV[1] is the id of the
-- caller's SQL database. A script accesses no key that is not in KEYS.
-- Counter keys are strings: they exceed the 53-bit precision of a Lua number.
-- No script has the no-writes flag, so a primary that became a replica rejects them all.
local FORMAT = '1'
local MAX_ARGUMENTS = 500 -- per call of `unpack`, whose stack is limited
local head_key = KEYS[1]

local format, database_id, state, epoch, entry_sequence, entry_token, update_sequence = unpack(
  redis.call('HMGET', head_key, 'format', 'database', 'state', 'epoch', 'seq', 'link', 'changes'))
if format and format ~= FORMAT then
  return redis.error_reply('FOREIGN its data has layout ' .. format .. ', from a later release')
end
if database_id and database_id ~= ARGV[1] then
  return redis.error_reply('FOREIGN it belongs to another sortucb database')
end

-- Returns an error reply while the partition is fenced, and false otherwise.
local function check_fence()
  return state ~= 'open' and redis.error_reply('FENCED it is being rebuilt from SQL')
end

-- Returns the MessagePack array of `value_count` concatenated MessagePack values.
local function pack_array(value_count, values)
  return struct.pack('>BI4', 0xdd, value_count) .. values
end

local function get_time_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Each counter update takes the next sequence number, so that readers can page through updates.
-- The numbers are at least the time in microseconds, so none is reused after a rollback, and the
-- `sum` checksum lets a reader detect the rollback. The caller saves `update_sequence`.
local function increment_counters(counters_key, updates_key, keys, amounts, now_ms)
  local amount_sum = 0
  update_sequence = math.max(tonumber(update_sequence), now_ms * 1000)
  -- Call overhead dominates, so counters are batched.
  for offset = 0, #keys - 1, MAX_ARGUMENTS do
    local old_values = redis.call(
      'HMGET', counters_key, unpack(keys, offset + 1, math.min(offset + MAX_ARGUMENTS, #keys)))
    local hset_arguments, zadd_arguments = {}, {}
    for i, old_value in ipairs(old_values) do
      local key, amount = keys[offset + i], amounts[offset + i]
      update_sequence, amount_sum = update_sequence + 1, amount_sum + amount
      local new_value = (old_value or 0) + amount
      hset_arguments[2 * i - 1], hset_arguments[2 * i] = key, string.format('%d', new_value)
      zadd_arguments[2 * i - 1], zadd_arguments[2 * i] = string.format('%d', update_sequence), key
    end
    redis.call('HSET', counters_key, unpack(hset_arguments))
    redis.call('ZADD', updates_key, unpack(zadd_arguments))
  end
  redis.call('HINCRBY', counters_key, 'sum', string.format('%d', amount_sum))
end
