/*
 * change_sql.c
 *		The statements that apply a stage to the target, in which they are "s" and "t".
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/builtins.h"
#include "utils/typcache.h"

#include "postgres/change_sql.h"
#include "postgres/stage.h"

static char *
target_value(const Target *target, int column)
{
	return psprintf("t.%s", quote_identifier(target->schema->columns[column].name));
}

static char *
staged_value(int column)
{
	return psprintf("s.c%d", column);
}

static void
append_item(StringInfo list, const char *separator, const char *item)
{
	appendStringInfo(list, "%s%s", list->len > 0 ? separator : "", item);
}

/* Unlike IS NULL, IS NOT DISTINCT FROM NULL does not look inside a composite value. */
static char *
keys_match(const Target *target, const Bitmapset *shape)
{
	const RowSchema *schema = target->schema;
	StringInfo sql = makeStringInfo();

	for (int i = 0; i < schema->nkeys; i++)
	{
		int key = schema->keys[i];
		Oid type = schema->columns[key].typid;

		append_item(sql, " AND ", "");
		if (bms_is_member(i, shape))
			appendStringInfo(sql, "%s IS NOT DISTINCT FROM NULL AND %s IS NOT DISTINCT FROM NULL",
							 target_value(target, key), staged_value(key));
		else
			generate_operator_clause(sql, target_value(target, key), type,
									 lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr,
									 staged_value(key), type);
	}
	return sql->data;
}

static char *
where_unmatched(const Target *target, const char *other, List *shapes)
{
	StringInfo sql = makeStringInfo();
	ListCell *cell;

	foreach(cell, shapes)
		appendStringInfo(sql, " %s NOT EXISTS (SELECT FROM %s WHERE %s)",
						 sql->len > 0 ? "AND" : "WHERE", other, keys_match(target, lfirst(cell)));
	return sql->data;
}

/* Compares bytes: = takes 1.0 for 1.00, may ignore letter case, and does not exist for json. */
static char *
where_changed(const Target *target, const Bitmapset *shape)
{
	StringInfo stored = makeStringInfo();
	StringInfo staged = makeStringInfo();

	for (int i = 0; i < target->schema->ncolumns; i++)
	{
		if (!target_column_can_change(target, i))
			continue;
		append_item(stored, ", ", target_value(target, i));
		append_item(staged, ", ", staged_value(i));
	}
	return psprintf("WHERE %s AND pg_catalog.record_image_ne(ROW(%s), ROW(%s))",
					keys_match(target, shape), stored->data, staged->data);
}

static void
list_written_columns(const Target *target, StringInfo names, StringInfo values)
{
	for (int i = 0; i < target->schema->ncolumns; i++)
	{
		append_item(names, ", ", quote_identifier(target->schema->columns[i].name));
		append_item(values, ", ", staged_value(i));
	}
}

char *
change_sql_insert(const Target *target, List *shapes)
{
	StringInfo names = makeStringInfo();
	StringInfo values = makeStringInfo();

	list_written_columns(target, names, values);
	return psprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM " STAGE_NAME " s%s",
					target->name, names->data, values->data,
					where_unmatched(target, psprintf("%s t", target->name), shapes));
}

char *
change_sql_delete(const Target *target, List *shapes)
{
	return psprintf("DELETE FROM %s t%s", target->name,
					where_unmatched(target, STAGE_NAME " s", shapes));
}

char *
change_sql_delete_matched(const Target *target, const Bitmapset *shape)
{
	return psprintf("DELETE FROM %s t USING " STAGE_NAME " s WHERE %s", target->name,
					keys_match(target, shape));
}

char *
change_sql_update(const Target *target, const Bitmapset *shape)
{
	StringInfo assignments = makeStringInfo();

	for (int i = 0; i < target->schema->ncolumns; i++)
	{
		if (target_column_can_change(target, i))
			append_item(assignments, ", ",
						psprintf("%s = %s", quote_identifier(target->schema->columns[i].name),
								 staged_value(i)));
	}
	if (assignments->len == 0)
		return NULL;
	return psprintf("UPDATE %s t SET %s FROM " STAGE_NAME " s %s", target->name, assignments->data,
					where_changed(target, shape));
}

/* Counting the deleted rows finishes the DELETE before the first insert. */
char *
change_sql_reinsert(const Target *target, const Bitmapset *shape)
{
	StringInfo names = makeStringInfo();
	StringInfo values = makeStringInfo();
	ListCell *cell;

	list_written_columns(target, names, values);
	foreach(cell, target->other_columns)
	{
		append_item(names, ", ", quote_identifier(lfirst(cell)));
		append_item(values, ", ", psprintf("t.%s", quote_identifier(lfirst(cell))));
	}
	return psprintf("WITH gone AS (DELETE FROM %s t USING " STAGE_NAME " s %s RETURNING %s) "
					"INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT * FROM gone "
					"WHERE (SELECT pg_catalog.count(*) FROM gone) IS NOT NULL",
					target->name, where_changed(target, shape), values->data, target->name,
					names->data);
}

char *
change_sql_combine(List *statements)
{
	StringInfo steps = makeStringInfo();
	StringInfo counts = makeStringInfo();
	ListCell *cell;

	foreach(cell, statements)
	{
		int step = foreach_current_index(cell);

		append_item(steps, ", ",
					psprintf("step%d AS (%s RETURNING 1)", step, (const char *) lfirst(cell)));
		append_item(counts, ", ", psprintf("(SELECT pg_catalog.count(*) FROM step%d)", step));
	}
	return psprintf("WITH %s SELECT %s", steps->data, counts->data);
}
