-- Work for SQLite in the decoding benchmark: inserts, indexes, joins, sorts, text and JSON functions.
-- All values follow from the row numbers, so every run executes the same statements on the same data.
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT, profile TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, item TEXT, price REAL, day TEXT);

INSERT INTO customers
SELECT value, printf('customer %x', value * 2654435761 % 1000003), 'city ' || (value * 7919 % 97),
       json_object('tier', value % 5, 'tags', json_array(value % 3, 'tag' || (value % 11)))
FROM generate_series(1, 1500);

INSERT INTO orders
SELECT value, 1 + value * value % 7001 % 1500, 'item-' || hex(value * 40503 % 509),
       (value * 104729 % 10007) / 100.0, date('2020-01-01', '+' || (value * 31 % 1400) || ' days')
FROM generate_series(1, 9000);

CREATE INDEX orders_by_customer ON orders (customer, day);
CREATE INDEX orders_by_item ON orders (item);
ANALYZE;

SELECT city, count(*), round(sum(price), 2) FROM orders JOIN customers ON customers.id = customer
GROUP BY city ORDER BY 3 DESC LIMIT 3;

SELECT strftime('%Y-%m', day) AS month, json_extract(profile, '$.tier') AS tier, round(avg(price), 2)
FROM orders JOIN customers ON customers.id = customer GROUP BY month, tier ORDER BY 3 DESC LIMIT 3;

SELECT customer, max(running) FROM
    (SELECT customer, sum(price) OVER (PARTITION BY customer ORDER BY day) AS running FROM orders)
GROUP BY customer ORDER BY 2 DESC LIMIT 3;

SELECT count(DISTINCT upper(replace(item, '3', 'three'))) FROM orders WHERE item LIKE '%3_3%';

UPDATE orders SET price = price * 1.1, item = item || '-r' WHERE customer % 4 = 0;
DELETE FROM orders WHERE price < 20;
PRAGMA integrity_check;
