/*
 * checksum_sql.c
 *		The queries by which a service counts and sums its rows.
 *
 * In a template, %1 and %2 stand for expressions.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "format/change_view.h"
#include "format/checksum.h"

typedef struct Dialect
{
	const SqlDialect *names; /* if it has structs */

	/* Of types. */
	const char *text;
	const char *whole;
	const char *real;
	const char *sum; /* it holds the sum of any number of hashes */

	const char *hash;
	const char *from_hex; /* the string whose UTF-8 has the hex digits %1 */
	const char *to_hex;
	const char *trim_fraction; /* of a text that has a point */
	const char *is_nan;
	const char *join; /* the list %1, with commas; %2 is the text of its element, which is e%3 */

	/* The whole number for a value of each kind that the service has. */
	const char *wholes[LOGICAL_UNSUPPORTED + 1];
} Dialect;

#define GOOGLESQL                                                                                  \
	.text = "STRING", .whole = "INT64", .real = "FLOAT64", .sum = "NUMERIC",                       \
	.hash = "CAST(CONCAT('0x', SUBSTR(TO_HEX(SHA256(%1)), 1, %2)) AS INT64)",                      \
	.from_hex = "SAFE_CONVERT_BYTES_TO_STRING(FROM_HEX('%1'))", .to_hex = "TO_HEX(%1)",            \
	.trim_fraction = "RTRIM(RTRIM(%1, '0'), '.')", .is_nan = "IS_NAN(%1)",                         \
	.join = "ARRAY_TO_STRING(ARRAY(SELECT %2 FROM UNNEST(%1) AS e%3 WITH OFFSET AS o%3 "           \
			"ORDER BY o%3), ',')",                                                                 \
	.wholes[LOGICAL_INT64] = "%1", .wholes[LOGICAL_DATE] = "UNIX_DATE(%1)",                        \
	.wholes[LOGICAL_TIMESTAMP] = "UNIX_MICROS(%1)"

/* Spanner's PostgreSQL has no encode(), but as JSON a bytea is "\\x" and its hex digits. */
#define HEX_BY_JSON(bytes) "RTRIM(SUBSTR(CAST(TO_JSONB(" bytes ") AS text), 5), '\"')"

static const Dialect dialects[] = {
	[SIDE_SPANNER] = {GOOGLESQL},
	[SIDE_BIGQUERY] =
		{
			GOOGLESQL,
			.names = &sql_dialect_bigquery,
			.wholes[LOGICAL_TIME] = "TIME_DIFF(%1, TIME '00:00:00', MICROSECOND)",
			.wholes[LOGICAL_DATETIME] = "UNIX_MICROS(TIMESTAMP(%1))",
		},
	[SIDE_SPANNER_POSTGRESQL] =
		{
			.text = "text",
			.whole = "bigint",
			.real = "float8",
			.sum = "numeric",
			.hash = "CAST('0x' || SUBSTR(" HEX_BY_JSON(
				"SHA256(CAST(%1 AS bytea))") ", 1, %2) AS bigint)",
			.from_hex = "CAST(CAST('\\x%1' AS bytea) AS text)",
			.to_hex = HEX_BY_JSON("%1"),
			.trim_fraction = "RTRIM(RTRIM(%1, '0'), '.')",
			.is_nan = "CAST(%1 AS text) IN ('NaN', 'nan')",
			.join = "ARRAY_TO_STRING(ARRAY(SELECT %2 FROM UNNEST(%1) WITH ORDINALITY "
					"AS u%3 (e%3, o%3) ORDER BY o%3), ',')",
			.wholes[LOGICAL_INT64] = "%1",
			.wholes[LOGICAL_DATE] = "(%1 - CAST('1970-01-01' AS date))",
			.wholes[LOGICAL_TIMESTAMP] = "CAST(FLOOR(EXTRACT(EPOCH FROM %1) * 1000000) AS bigint)",
		},
	[SIDE_DATABRICKS] =
		{
			.names = &sql_dialect_databricks,
			.text = "STRING",
			.whole = "BIGINT",
			.real = "DOUBLE",
			.sum = "DECIMAL(28, 0)",
			.hash = "CAST(CONV(SUBSTR(SHA2(%1, 256), 1, %2), 16, 10) AS BIGINT)",
			.from_hex = "DECODE(UNHEX('%1'), 'UTF-8')",
			.to_hex = "LOWER(HEX(%1))",
			.trim_fraction = "TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM %1))",
			.is_nan = "ISNAN(%1)",
			.join = "ARRAY_JOIN(TRANSFORM(%1, e%3 -> %2), ',')",
			.wholes[LOGICAL_INT64] = "%1",
			.wholes[LOGICAL_DATE] = "UNIX_DATE(%1)",
			.wholes[LOGICAL_TIMESTAMP] = "UNIX_MICROS(%1)",
			/* A plain cast would take the warehouse's time zone. */
			.wholes[LOGICAL_DATETIME] =
				"UNIX_MICROS(CAST(CONCAT(CAST(%1 AS STRING), 'Z') AS TIMESTAMP))",
		},
};

#define fill(template, ...) fill_in(template, (const char *[]){__VA_ARGS__})

static char *
fill_in(const char *template, const char **values)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (const char *at = template; *at != '\0'; at++)
	{
		if (*at == '%' && isdigit((unsigned char) at[1]))
			appendStringInfoString(&sql, values[*++at - '1']);
		else
			appendStringInfoChar(&sql, *at);
	}
	return sql.data;
}

static char *
cast(const char *value, const char *type)
{
	return psprintf("CAST(%s AS %s)", value, type);
}

/*
 * Engines print floats differently, but all scale exactly by powers of two.  The logarithm only
 * has to come near: it gives the power or the one below, and a comparison settles which.
 */
static char *
float_text(const Dialect *dialect, const char *value)
{
	char *real = cast(value, dialect->real);
	char *two = cast("2", dialect->real);
	char *guess = fill("CAST(LEAST(GREATEST(FLOOR(LN(ABS(%1)) / LN(%2) - CAST(0.5 AS %3)), -1022), "
					   "1022) AS %4)",
					   real, two, dialect->real, dialect->whole);
	char *power =
		fill("(%3 + CASE WHEN ABS(%1) >= POWER(%2, %3 + 1) THEN 1 ELSE 0 END)", real, two, guess);
	char *bits =
		cast(fill("%1 / POWER(%2, %3) * 4503599627370496", real, two, power), dialect->whole);

	return fill("CASE WHEN %2 THEN 'NaN' WHEN %1 = 0 THEN '0' "
				"WHEN %1 = CAST('Infinity' AS %3) THEN 'Inf' "
				"WHEN %1 = CAST('-Infinity' AS %3) THEN '-Inf' ELSE %4 || 'p' || %5 END",
				real, fill(dialect->is_nan, real), dialect->real, cast(bits, dialect->text),
				cast(power, dialect->text));
}

/* Outside ANSI mode, Databricks' CAST gives a small decimal an exponent, and TRY_CAST does not. */
static char *
decimal_text(const Dialect *dialect, const char *value)
{
	char *text = psprintf("%s%s", dialect == &dialects[SIDE_DATABRICKS] ? "TRY_" : "",
						  cast(value, dialect->text));

	return fill("CASE WHEN %1 LIKE '%.%' THEN %2 ELSE %1 END", text,
				fill(dialect->trim_fraction, text));
}

/* A whole number or a text.  A STRING may also be stored as an integer, a boolean or a UUID. */
static char *
key_form(const Dialect *dialect, LogicalKind kind, const char *value)
{
	if (checksum_key_is_whole(kind))
		return fill(dialect->wholes[kind], value);
	if (kind == LOGICAL_BYTES)
		return psprintf("'x' || %s", fill(dialect->to_hex, value));
	if (kind == LOGICAL_DECIMAL)
		return decimal_text(dialect, value);
	return kind == LOGICAL_FLOAT64 ? float_text(dialect, value) : cast(value, dialect->text);
}

/* Spanner limits how deep operators nest, and its PostgreSQL gives CONCAT's literals no type. */
static char *
row_text(const Dialect *dialect, List *texts)
{
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	appendStringInfo(&sql, "CONCAT(%s", cast("'('", dialect->text));
	foreach(cell, texts)
		appendStringInfo(&sql, ", %s%s", foreach_current_index(cell) > 0 ? "',' || " : "",
						 (char *) lfirst(cell));
	appendStringInfo(&sql, ", %s)", cast("')'", dialect->text));
	return sql.data;
}

static char *value_text(const Dialect *dialect, const ValuePlan *plan, const char *value,
						int depth);

static char *
present_text(const Dialect *dialect, const ValuePlan *plan, const char *value, int depth)
{
	LogicalKind kind = plan->type->kind;
	char *form;

	if (kind == LOGICAL_LIST)
	{
		char *element =
			value_text(dialect, linitial(plan->members), psprintf("e%d", depth), depth + 1);

		return psprintf("'[' || COALESCE(%s, '') || ']'",
						fill(dialect->join, value, element, psprintf("%d", depth)));
	}
	if (kind == LOGICAL_STRUCT)
	{
		List *texts = NIL;
		ListCell *cell;

		foreach(cell, plan->members)
		{
			const ValuePlan *member = lfirst(cell);

			texts =
				lappend(texts, value_text(dialect, member,
										  sql_column(dialect->names, value, member->type), depth));
		}
		return row_text(dialect, texts);
	}

	form = key_form(dialect, kind, value);
	if (kind == LOGICAL_STRING)
		return fill("CAST(LENGTH(%1) AS %2) || ':' || %1", form, dialect->text);
	return checksum_key_is_whole(kind) ? cast(form, dialect->text) : form;
}

static char *
value_text(const Dialect *dialect, const ValuePlan *plan, const char *value, int depth)
{
	bool is_never_null = plan->type->kind == LOGICAL_LIST && !plan->system->has_list_nulls;

	check_stack_depth();
	return psprintf("CASE WHEN %s IS NULL THEN '%s' ELSE %s END", value, is_never_null ? "[]" : "N",
					present_text(dialect, plan, value, depth));
}

bool
checksum_sql_covers(const Side *side, const ValuePlan *plan)
{
	const Dialect *dialect = &dialects[side->engine];
	LogicalKind kind = plan->type->kind;
	ListCell *cell;

	foreach(cell, plan->members)
	{
		if (!checksum_sql_covers(side, lfirst(cell)))
			return false;
	}
	if (checksum_key_is_whole(kind))
		return dialect->wholes[kind] != NULL;
	if (kind == LOGICAL_STRUCT)
		return dialect->names != NULL;
	return kind != LOGICAL_JSON && kind != LOGICAL_INTERVAL && kind != LOGICAL_GEOGRAPHY;
}

/* A cast is no call, and there are as many of those as of operators. */
int
checksum_sql_calls(const Side *side, const Term *term)
{
	int calls = 6;

	for (const char *at = value_text(&dialects[side->engine], term->plan, "v", 0); *at != '\0';
		 at++)
		calls += *at == '(';
	return calls;
}

static char *
literal(const Dialect *dialect, const Term *term, const char *text)
{
	size_t length = strlen(text);
	char *hex = palloc0(2 * length + 1);

	/* Through a number, since a service gave the text. */
	if (checksum_key_is_whole(term->plan->type->kind))
		return cast(psprintf("'" INT64_FORMAT "'", (int64) strtoi64(text, NULL, 10)),
					dialect->whole);
	hex_encode(text, length, hex);
	return fill(dialect->from_hex, hex);
}

static char *
is_below(const Dialect *dialect, List *keys, List *bound, int index)
{
	char *value = literal(dialect, list_nth(keys, index), list_nth(bound, index));
	char *below = psprintf("k%d < %s", index, value);

	if (index == list_length(keys) - 1)
		return below;
	return psprintf("(%s OR k%d = %s AND %s)", below, index, value,
					is_below(dialect, keys, bound, index + 1));
}

static int
wanted(const Slicing *slicing, int slice)
{
	return slicing->is_wanted[slice] ? slice : -1;
}

static char *
slice_number(const Dialect *dialect, const Probe *probe)
{
	const Slicing *slicing = probe->slicing;
	StringInfoData sql;
	ListCell *cell;

	if (probe->keys == NIL)
		return "0";
	initStringInfo(&sql);
	appendStringInfoString(&sql, "CASE");
	for (int i = 0; i < list_length(probe->keys); i++)
		appendStringInfo(&sql, " WHEN k%d IS NULL THEN %d", i,
						 wanted(slicing, SLICE_COUNT(slicing) - 1));
	foreach(cell, slicing->bounds)
		appendStringInfo(&sql, " WHEN %s THEN %d", is_below(dialect, probe->keys, lfirst(cell), 0),
						 wanted(slicing, foreach_current_index(cell)));
	appendStringInfo(&sql, " ELSE %d END", wanted(slicing, list_length(slicing->bounds)));
	return sql.data;
}

/* FROM and WHERE for the wanted rows, which have their slice, hash h, and keys k0, k1... */
static char *
sliced_rows(const Probe *probe)
{
	const Dialect *dialect = &dialects[probe->side->engine];
	StringInfo keys = makeStringInfo();
	List *texts = NIL;
	ListCell *cell;

	foreach(cell, probe->terms)
		texts = lappend(texts, value_text(dialect, ((Term *) lfirst(cell))->plan,
										  ((Term *) lfirst(cell))->sql, 0));
	foreach(cell, probe->keys)
	{
		const Term *key = lfirst(cell);

		appendStringInfo(keys, ", CASE WHEN %s IS NOT NULL THEN %s END AS k%d", key->sql,
						 key_form(dialect, key->plan->type->kind, key->sql),
						 foreach_current_index(cell));
	}
	return psprintf(
		"FROM (SELECT %s AS slice, hashed.* FROM (SELECT %s AS h%s FROM %s AS r) "
		"AS hashed) AS sliced WHERE slice >= 0",
		slice_number(dialect, probe),
		fill(dialect->hash, row_text(dialect, texts), CppAsString2(CHECKSUM_HEX_DIGITS)),
		keys->data, probe->side->from);
}

pg_noreturn static void
reject_result(void)
{
	ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
			errmsg("the service answered a checksum query with a malformed row"));
}

static List *
run(const Probe *probe, const char *sql, int ncolumns)
{
	List *rows = probe->side->query(probe->side, sql);
	ListCell *cell;

	foreach(cell, rows)
	{
		if (list_length(lfirst(cell)) != ncolumns || list_member_ptr(lfirst(cell), NULL))
			reject_result();
	}
	return rows;
}

/* Modulo 2^64.  A decimal may end in a fraction of zeros. */
static uint64
read_sum(const char *text)
{
	uint64 sum = 0;

	for (; isdigit((unsigned char) *text); text++)
		sum = sum * 10 + (*text - '0');
	if (text[strspn(text, ".0")] != '\0')
		reject_result();
	return sum;
}

void
checksum_sql_tally(const Probe *probe, Tally *tallies)
{
	char *sql =
		psprintf("SELECT slice, COUNT(*) AS n, SUM(CAST(h AS %s)) AS total %s GROUP BY slice",
				 dialects[probe->side->engine].sum, sliced_rows(probe));
	ListCell *cell;

	foreach(cell, run(probe, sql, 3))
	{
		List *row = lfirst(cell);
		uint64 slice = read_sum(linitial(row));

		if (slice >= (uint64) SLICE_COUNT(probe->slicing))
			reject_result();
		tallies[slice].rows += (int64) read_sum(lsecond(row));
		tallies[slice].sum += read_sum(lthird(row));
	}
}

List *
checksum_sql_sample(const Probe *probe, int64 step, int limit)
{
	StringInfo keys = makeStringInfo();

	for (int i = 0; i < list_length(probe->keys); i++)
		appendStringInfo(keys, "%sk%d", i > 0 ? ", " : "", i);
	return run(
		probe,
		psprintf("SELECT DISTINCT %s %s AND slice < %d AND MOD(h, " INT64_FORMAT ") = 0 LIMIT %d",
				 keys->data, sliced_rows(probe), SLICE_COUNT(probe->slicing) - 1, step, limit),
		list_length(probe->keys));
}
