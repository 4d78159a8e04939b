-- The outbox table and outbox.emit. `outboxd setup` runs this file; so can your own migrations. Safe to repeat.

do $$
begin
  if to_regnamespace('outbox') is null then
    create schema outbox;
  end if;

  if to_regprocedure('outbox.format_version()') is not null then
    if outbox.format_version() > 1 then
      raise exception 'schema outbox was installed by a newer outboxd' using hint = 'Use that release''s outbox.sql.';
    end if;
  end if;

  if to_regclass('outbox.events') is null then
    create table outbox.events (
      id         uuid primary key default gen_random_uuid(),
      type       text not null,
      version    integer,
      key        text,
      payload    json,
      headers    json,
      -- Not now(): the events of one transaction keep their order when they are read back from the table.
      created_at timestamptz not null default clock_timestamp()
    );
    create index events_created_at on outbox.events (created_at);
  end if;
end
$$;

create or replace function outbox.format_version() returns integer
language sql immutable as 'select 1';

-- Whether two documents say the same, apart from spacing, the order of members and the members named.
create or replace function outbox.same_json(a json, b json, ignored text[] default '{}') returns boolean
language plpgsql immutable as $$
begin
  if a::text is not distinct from b::text then
    return true;
  elsif cardinality(ignored) > 0 then
    return coalesce(a::jsonb, '{}') - ignored = coalesce(b::jsonb, '{}') - ignored;
  end if;
  return a::jsonb is not distinct from b::jsonb;
exception when data_exception then -- jsonb cannot hold all that json can, such as \u0000
  return false;
end
$$;

-- Adds an event to the caller's transaction and returns its id. The payload is json, jsonb or JSON text.
-- A second call with the same id adds nothing if the content is the same, and fails if it is not.
create or replace function outbox.emit(
  type    text,
  key     text,
  payload anycompatible,
  version integer default null,
  id      uuid default null,
  headers json default null
) returns uuid
language plpgsql as $$
#variable_conflict use_column
declare
  body    json := emit.payload::json;
  earlier record;
begin
  -- Below the relay's limit for a row, so that the caller gets the error and the relay does not stop.
  if octet_length(body::text) > 31 * 1024 * 1024 then
    raise program_limit_exceeded using
      message = 'outbox.emit: the payload is larger than 31 MiB',
      hint = 'Store the data elsewhere and emit a reference to it.';
  end if;

  if emit.id is null then
    emit.id := gen_random_uuid();
    insert into outbox.events (id, type, version, key, payload, headers)
    values (emit.id, emit.type, emit.version, emit.key, body, emit.headers);
    return emit.id;
  end if;

  -- ON CONFLICT waits for a transaction that is racing with this id. The loop is for a row pruned just then.
  for attempt in 1..2 loop
    insert into outbox.events (id, type, version, key, payload, headers)
    values (emit.id, emit.type, emit.version, emit.key, body, emit.headers)
    on conflict (id) do nothing;
    if found then
      return emit.id;
    end if;

    select type, version, key, payload::json, headers::json into earlier from outbox.events where id = emit.id;
    continue when not found;
    if (earlier.type, earlier.version, earlier.key) is not distinct from (emit.type, emit.version, emit.key)
      and outbox.same_json(earlier.payload, body)
      -- A retry is a new span of the trace, and still the same event.
      and outbox.same_json(earlier.headers, emit.headers, '{traceparent,tracestate}')
    then
      return emit.id;
    end if;
    exit;
  end loop;

  raise unique_violation using
    message = format('outbox.emit: event %s already exists with other content', emit.id),
    hint = 'Give each event its own id, and repeat an id only to retry the same event.';
end
$$;
