-- outbox.emit_message, for `source = "messages"`: events go to the WAL and to no table. `outboxd setup` runs this
-- file. Its owner must be allowed to call pg_logical_emit_message, and PUBLIC must not be. Safe to repeat.

do $$
begin
  if to_regnamespace('outbox') is null then
    create schema outbox;
  end if;
end
$$;

-- Adds an event to the caller's transaction and returns its id. The payload is json, jsonb or JSON text.
-- Nothing remembers ids, so a second call with the same id sends a second event.
create or replace function outbox.emit_message(
  type    text,
  key     text,
  payload anycompatible,
  version integer default null,
  id      uuid default null,
  headers json default null
) returns uuid
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  content bytea;
begin
  if type is null then
    raise not_null_violation using message = 'outbox.emit_message: the type is null';
  end if;
  -- A cast from a type of the caller's own would run the caller's code with the owner's rights.
  if pg_typeof(payload) <> all ('{json,jsonb,text,varchar}'::regtype[]) then
    raise datatype_mismatch using message = 'outbox.emit_message: the payload must be json, jsonb or text';
  end if;
  id := coalesce(id, gen_random_uuid());
  -- The format's version, then the columns of outbox.events as text.
  content := convert_to(array_to_json(array[
    '1', id::text, type, version::text, key, payload::json::text, headers::text,
    to_char(clock_timestamp() at time zone 'UTC', 'YYYY-MM-DD HH24:MI:SS.US"+00"')
  ])::text, 'UTF8');
  if octet_length(content) > 31 * 1024 * 1024 then
    raise program_limit_exceeded using
      message = 'outbox.emit_message: the event is larger than 31 MiB',
      hint = 'Store the data elsewhere and emit a reference to it.';
  end if;
  perform pg_logical_emit_message(true, 'outboxd', content);
  return id;
end
$$;

revoke execute on function outbox.emit_message from public;
