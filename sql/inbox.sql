-- The consumer's half: remembers which events have been applied, in the transaction that applies them.
-- Run it in the consumer's database. Safe to repeat.

do $$
begin
  if to_regprocedure('inbox.format_version()') is not null then
    if inbox.format_version() > 1 then
      raise exception 'schema inbox was installed by a newer outboxd' using hint = 'Use that release''s inbox.sql.';
    end if;
    return;
  end if;

  create schema if not exists inbox;

  create table inbox.claims (
    consumer    text not null,
    id          text not null,
    fingerprint text,
    claimed_at  timestamptz not null default now(),
    primary key (consumer, id)
  );
  create index claims_claimed_at on inbox.claims (consumer, claimed_at);

  -- The latest version applied for each key. Never pruned: it grows with the entities, not with the events.
  create table inbox.entities (
    consumer text not null,
    key      text not null,
    version  bigint not null,
    primary key (consumer, key)
  );
end
$$;

create or replace function inbox.format_version() returns integer
language sql immutable as 'select 1';

-- Apply the event if, and only if, the answer is 'new'.
--   new        not seen before
--   duplicate  this id was claimed before, or by a transaction that has committed meanwhile
--   stale      the key is already at this version or a later one
--   gap        an earlier version of the key is missing; nothing is recorded, so the event can be tried again
-- A known id with another fingerprint is an error.
create or replace function inbox.claim(
  consumer    text,
  id          text,
  fingerprint text default null,
  key         text default null,
  version     bigint default null,
  allow_gap   boolean default false
) returns text
language plpgsql as $$
#variable_conflict use_column
declare
  known  text;
  latest bigint;
begin
  if (claim.key is null) <> (claim.version is null) then
    raise invalid_parameter_value using message = 'inbox.claim: give both a key and a version, or neither';
  end if;

  -- ON CONFLICT waits for a transaction that is racing with this id. The loop is for a claim pruned just then.
  loop
    insert into inbox.claims (consumer, id, fingerprint) values (claim.consumer, claim.id, claim.fingerprint)
    on conflict (consumer, id) do nothing;
    exit when found;

    select fingerprint into known from inbox.claims where (consumer, id) = (claim.consumer, claim.id);
    if known <> claim.fingerprint then
      raise unique_violation using
        message = format('inbox.claim: %s has already seen event %s with other content', claim.consumer, claim.id),
        hint = 'The producer has used one id for two events.';
    elsif found then
      return 'duplicate';
    end if;
  end loop;

  if claim.key is null then
    return 'new';
  end if;

  -- A key's first version is 0 or 1.
  if claim.version <= 1 or allow_gap then
    insert into inbox.entities (consumer, key, version) values (claim.consumer, claim.key, claim.version)
    on conflict (consumer, key) do nothing;
    if found then
      return 'new';
    end if;
  end if;

  select version into latest from inbox.entities where (consumer, key) = (claim.consumer, claim.key) for update;
  if claim.version <= latest then
    return 'stale';
  elsif claim.version - 1 = latest or allow_gap then
    update inbox.entities set version = claim.version where (consumer, key) = (claim.consumer, claim.key);
    return 'new';
  end if;
  delete from inbox.claims where (consumer, id) = (claim.consumer, claim.id);
  return 'gap';
end
$$;

-- Forgets up to batch_size claims older than the replay window, and returns how many; call it until that is 0.
-- An event that is delivered again after its claim is gone counts as new.
create or replace function inbox.prune(
  consumer      text,
  replay_window interval default '30 days',
  batch_size    integer default 10000
) returns bigint
language sql as $$
  with pruned as (
    delete from inbox.claims where ctid = any (array(
      select c.ctid from inbox.claims c
      where c.consumer = prune.consumer and c.claimed_at < now() - replay_window
      limit batch_size for update skip locked))
    returning 1)
  select count(*) from pruned
$$;
