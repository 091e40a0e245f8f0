-- The rules for the keyword index, which `journal/search.py` states. They are installed with `functions.sql`.
-- Each function is one transaction, and does no harm if it is sent again. The writers of a collection take turns.
-- Each term is stored behind its collection's number, as in "7xtea", so collections share no list of matches.

CREATE OR REPLACE FUNCTION add_to_index(its_name text, parts text[], numbers int[], entries text[])
RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
    its_number bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(7, hashtext(its_name));
    SELECT number INTO its_number FROM index_collections WHERE name = its_name;
    IF NOT FOUND THEN
        INSERT INTO index_collections (name) VALUES (its_name) RETURNING number INTO its_number;
    END IF;
    INSERT INTO index_entries (collection, part, number, terms)
    SELECT its_number, p, n,
        array_to_tsvector(string_to_array(its_number || 'x' || replace(entry, ' ', ' ' || its_number || 'x'), ' '))
    FROM unnest(parts, numbers, entries) given(p, n, entry)
    WHERE NOT EXISTS (SELECT FROM index_entries WHERE collection = its_number AND part = p AND number = 0);
    IF FOUND THEN
        UPDATE index_collections SET revision = DEFAULT WHERE number = its_number;
    END IF;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION remove_from_index(its_name text, parts text[]) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
    its_number bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(7, hashtext(its_name));
    SELECT number INTO its_number FROM index_collections WHERE name = its_name;
    DELETE FROM index_entries WHERE collection = its_number AND part = ANY (parts);
    IF FOUND THEN
        UPDATE index_collections SET revision = DEFAULT WHERE number = its_number;
        DELETE FROM index_collections WHERE number = its_number
            AND NOT EXISTS (SELECT FROM index_entries WHERE collection = its_number AND number = 0);
    END IF;
    RETURN true;
END $$;
