create table stock (
  sku       text primary key,
  available integer not null check (available >= 0)
);

-- One row for each event that was applied, also when there was too little stock.
create table reservations (
  event_id text primary key,
  order_id text not null,
  sku      text not null,
  quantity integer not null,
  granted  boolean not null
);

insert into stock values ('teapot', 10);
