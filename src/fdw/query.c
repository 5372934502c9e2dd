/*
 * query.c
 *		The SQL of a scan, written when the scan starts and its values are known.
 *
 * Values always travel as parameters.  One that the column cannot hold changes the test instead.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "fdw/condition.h"
#include "fdw/operand.h"
#include "fdw/query.h"

/* Well within Spanner's 10 MiB for a request, and 10 MiB for a value. */
#define MAX_PARAM_BYTES ((size_t) 2 * 1024 * 1024)

typedef struct Writer
{
	const ScanQuery *query;
	bool is_google;
	List *params;
	size_t param_bytes;
	bool is_loose;
} Writer;

static const char *const operators[] = {
	[COMPARE_LESS] = "<",	   [COMPARE_AT_MOST] = "<=", [COMPARE_EQUAL] = "=",
	[COMPARE_AT_LEAST] = ">=", [COMPARE_GREATER] = ">",	 [COMPARE_UNEQUAL] = "<>",
};

static char *
bind_param(Writer *writer, SpannerParam *param)
{
	writer->params = lappend(writer->params, param);
	param->name = psprintf("p%d", list_length(writer->params));
	return spanner_placeholder(writer->query->table->dialect, list_length(writer->params));
}

static char *
bind_unknown(Writer *writer)
{
	return bind_param(writer, spanner_param(NULL, SPANNER_UNTYPED));
}

static Operand
sendable_operand(Writer *writer, const MappedColumn *column, Oid typid, Datum value)
{
	Operand operand = operand_of(column, typid, value);

	writer->param_bytes += operand.size;
	if (writer->param_bytes > MAX_PARAM_BYTES)
		operand.fit = FIT_UNKNOWN;
	return operand;
}

static const char *
leave_to_caller(Writer *writer)
{
	writer->is_loose = true;
	return "TRUE";
}

static const char *
all_or_none(const MappedColumn *column, bool all)
{
	return all ? psprintf("%s IS NOT NULL", column->sql_name) : "FALSE";
}

static bool
is_float(const MappedColumn *column)
{
	return column->compares_as == SPANNER_FLOAT32 || column->compares_as == SPANNER_FLOAT64;
}

static bool
takes_lesser(Comparison comparison)
{
	return comparison == COMPARE_LESS || comparison == COMPARE_AT_MOST;
}

static bool
takes_greater(Comparison comparison)
{
	return comparison == COMPARE_GREATER || comparison == COMPARE_AT_LEAST;
}

/* Here NaN is the greatest number.  In GoogleSQL it fails every comparison but <>. */
static char *
is_nan(const MappedColumn *column)
{
	return psprintf("IS_NAN(%s)", column->sql_name);
}

static const char *
compare(const MappedColumn *column, Comparison comparison, const char *with)
{
	char *test = psprintf("%s %s %s", column->sql_name, operators[comparison], with);

	if (is_float(column) && takes_greater(comparison))
		return psprintf("(%s OR %s)", test, is_nan(column));
	return test;
}

static const char *
compare_with_nan(const MappedColumn *column, Comparison comparison)
{
	if (comparison == COMPARE_AT_MOST || comparison == COMPARE_GREATER)
		return all_or_none(column, comparison == COMPARE_AT_MOST);
	if (comparison == COMPARE_EQUAL || comparison == COMPARE_AT_LEAST)
		return is_nan(column);
	return psprintf("NOT %s", is_nan(column));
}

static const char *
compare_with_microsecond(Writer *writer, const MappedColumn *column, Comparison comparison,
						 const Operand *operand)
{
	bool is_equal = comparison == COMPARE_EQUAL;
	const char *first;

	if (comparison == COMPARE_LESS || comparison == COMPARE_AT_LEAST)
		return compare(column, comparison, bind_param(writer, operand->param));
	if (comparison == COMPARE_AT_MOST || comparison == COMPARE_GREATER)
		return operand->next == NULL
				   ? all_or_none(column, takes_lesser(comparison))
				   : compare(column, takes_lesser(comparison) ? COMPARE_LESS : COMPARE_AT_LEAST,
							 bind_param(writer, operand->next));

	first = compare_with_microsecond(writer, column, is_equal ? COMPARE_AT_LEAST : COMPARE_LESS,
									 operand);
	return psprintf("(%s %s %s)", first, is_equal ? "AND" : "OR",
					compare_with_microsecond(
						writer, column, is_equal ? COMPARE_AT_MOST : COMPARE_GREATER, operand));
}

static const char *
value_test(Writer *writer, const MappedColumn *column, Comparison comparison,
		   const QueryValue *value)
{
	bool is_unequal = comparison == COMPARE_UNEQUAL;
	Operand operand;

	if (value->is_unknown)
		operand = (Operand){FIT_EXACT, spanner_param(NULL, SPANNER_UNTYPED),
							.next = spanner_param(NULL, SPANNER_UNTYPED)};
	else
		operand = sendable_operand(writer, column, value->typid, value->datum);

	switch (operand.fit)
	{
		case FIT_EXACT:
			if (column->compares_as == SPANNER_TIMESTAMP)
				return compare_with_microsecond(writer, column, comparison, &operand);
			return compare(column, comparison, bind_param(writer, operand.param));
		case FIT_BETWEEN:
			if (comparison == COMPARE_EQUAL || is_unequal)
				return all_or_none(column, is_unequal);
			return compare(column, takes_lesser(comparison) ? COMPARE_AT_MOST : COMPARE_GREATER,
						   bind_param(writer, operand.param));
		case FIT_BELOW_ALL:
			return all_or_none(column, is_unequal || takes_greater(comparison));
		case FIT_ABOVE_ALL:
			return all_or_none(column, is_unequal || takes_lesser(comparison));
		case FIT_NAN:
			return compare_with_nan(column, comparison);
		default:
			return leave_to_caller(writer);
	}
}

static const char *
is_listed(const Writer *writer, const MappedColumn *column, bool negated, const char *list)
{
	return psprintf(writer->is_google ? "%s(%s IN UNNEST(%s))" : "%s(%s = ANY(%s))",
					negated ? "NOT " : "", column->sql_name, list);
}

/* An element that the column cannot hold matches nothing, and so is left out. */
static const char *
list_test(Writer *writer, const MappedColumn *column, bool negated, const QueryValue *value)
{
	ArrayType *array = DatumGetArrayTypeP(value->datum);
	ArrayIterator iterator = array_create_iterator(array, 0, NULL);
	Oid typid = getBaseType(ARR_ELEMTYPE(array));
	List *elements = NIL;
	SpannerParam *param;
	Datum element;
	bool isnull;

	if (negated && ARR_NDIM(array) == 0)
		return "TRUE";
	if (negated && array_contains_nulls(array))
		return "FALSE";
	while (array_iterate(iterator, &element, &isnull))
	{
		Operand operand;

		if (isnull)
			continue;
		operand = sendable_operand(writer, column, typid, element);
		if (operand.fit == FIT_UNKNOWN)
			return leave_to_caller(writer);
		if (operand.fit == FIT_EXACT)
			elements = lappend(elements, operand.param);
	}
	if (elements == NIL)
		return all_or_none(column, negated);

	param = spanner_param(NULL, SPANNER_UNTYPED);
	param->type = ((SpannerParam *) linitial(elements))->type;
	spanner_param_set_array(param, elements);
	return is_listed(writer, column, negated, bind_param(writer, param));
}

static const char *
matches(const MappedColumn *column, bool negated, bool is_prefix, const char *pattern)
{
	return psprintf(is_prefix ? "%sSTARTS_WITH(%s, %s)" : "%s(%s LIKE %s)", negated ? "NOT " : "",
					column->sql_name, pattern);
}

/* Spanner uses an index for STARTS_WITH, and not for LIKE with a parameter. */
static const char *
pattern_test(Writer *writer, const MappedColumn *column, bool negated, bool is_prefix,
			 const QueryValue *value)
{
	char *pattern = TextDatumGetCString(value->datum);
	char *special = pattern + strcspn(pattern, "%_\\");
	Operand operand;

	if (!is_prefix && strcmp(special, "%") == 0)
	{
		*special = '\0';
		is_prefix = true;
	}

	/* Escapes differ, and in SQL_ASCII an underscore stands for one byte. */
	if (!is_prefix && strpbrk(pattern, GetDatabaseEncoding() == PG_SQL_ASCII ? "\\_" : "\\"))
		return leave_to_caller(writer);
	operand = sendable_operand(writer, column, TEXTOID, CStringGetTextDatum(pattern));
	if (operand.fit != FIT_EXACT)
		return leave_to_caller(writer);
	return matches(column, negated, is_prefix, bind_param(writer, operand.param));
}

static const char *
operand_test(Writer *writer, const MappedColumn *column, TestKind kind, Comparison comparison,
			 const QueryValue *value)
{
	bool negated = comparison == COMPARE_UNEQUAL;

	if (value->isnull)
		return "FALSE";
	if (kind == TEST_VALUE)
		return value_test(writer, column, comparison, value);
	if (kind == TEST_LIST)
		return value->is_unknown ? is_listed(writer, column, negated, bind_unknown(writer))
								 : list_test(writer, column, negated, value);
	return value->is_unknown ? matches(column, negated, kind == TEST_PREFIX, bind_unknown(writer))
							 : pattern_test(writer, column, negated, kind == TEST_PREFIX, value);
}

static const char *
write_test(Writer *writer, const List *test)
{
	static const char *const boolean_forms[] = {
		[IS_TRUE] = "%s",
		[IS_NOT_TRUE] = "%s IS NOT TRUE",
		[IS_FALSE] = "NOT %s",
		[IS_NOT_FALSE] = "%s IS NOT FALSE",
	};
	const MappedColumn *columns = writer->query->table->columns;
	const MappedColumn *column = &columns[list_nth_int(test, TEST_COLUMN)];
	TestKind kind = list_nth_int(test, TEST_KIND);
	int operator= list_nth_int(test, TEST_OPERATOR);

	if (kind == TEST_NULL)
		return psprintf("%s IS %sNULL", column->sql_name, operator== IS_NULL ? "" : "NOT ");
	if (kind == TEST_BOOLEAN)
		return psprintf(boolean_forms[operator], column->sql_name);
	if (kind == TEST_OTHER_COLUMN)
		return compare(column, operator, columns[list_nth_int(test, TEST_OPERAND)].sql_name);
	return operand_test(writer, column,
						kind, operator, & writer->query->values[list_nth_int(test, TEST_OPERAND)]);
}

static void
write_conditions(Writer *writer, StringInfo sql, const List *conditions, int first,
				 BoolExprType joint)
{
	for (int i = first; i < list_length(conditions); i++)
	{
		const List *condition = list_nth(conditions, i);

		if (i > first)
			appendStringInfoString(sql, joint == AND_EXPR ? " AND " : " OR ");
		if (IsA(condition, IntList))
			appendStringInfoString(sql, write_test(writer, condition));
		else
		{
			appendStringInfoChar(sql, '(');
			write_conditions(writer, sql, condition, 1, intVal(linitial(condition)));
			appendStringInfoChar(sql, ')');
		}
	}
}

/* GoogleSQL has NULL and then NaN lowest, and no way to say otherwise. */
static void
write_sort_key(const Writer *writer, StringInfo sql, const List *key)
{
	const MappedColumn *column = &writer->query->table->columns[list_nth_int(key, SORT_COLUMN)];
	bool descending = list_nth_int(key, SORT_DESCENDING);
	bool nulls_first = list_nth_int(key, SORT_NULLS_FIRST);
	bool nulls_are_lowest = nulls_first != descending;
	const char *direction = descending ? " DESC" : "";

	if (!column->not_null && nulls_are_lowest != writer->is_google)
		appendStringInfo(sql, "%s IS NULL%s, ", column->sql_name, nulls_first ? " DESC" : "");
	if (is_float(column))
		appendStringInfo(sql, "%s%s, ", is_nan(column), direction);
	appendStringInfo(sql, "%s%s", column->sql_name, direction);
}

static char *
count_sql(Writer *writer, const QueryValue *value, int64 count)
{
	return value->is_unknown ? bind_unknown(writer) : psprintf(INT64_FORMAT, count);
}

/* An OFFSET needs a LIMIT, and their sum must not overflow. */
static void
write_limit(Writer *writer, StringInfo sql)
{
	const ScanQuery *query = writer->query;
	int64 offset = DatumGetInt64(query->offset->datum);
	int64 limit = Min(DatumGetInt64(query->limit->datum), PG_INT64_MAX - offset);

	appendStringInfo(sql, " LIMIT %s", count_sql(writer, query->limit, limit));
	if (offset > 0 || query->offset->is_unknown)
		appendStringInfo(sql, " OFFSET %s", count_sql(writer, query->offset, offset));
}

static char *
select_list(const MappedTable *table, const Bitmapset *columns)
{
	StringInfoData list;

	initStringInfo(&list);
	for (int attnum = -1; (attnum = bms_next_member(columns, attnum)) >= 0;)
		appendStringInfo(&list, "%s%s", list.len > 0 ? ", " : "", table->columns[attnum].sql_name);
	return list.len > 0 ? list.data : "TRUE";
}

WrittenQuery
query_write(const ScanQuery *query)
{
	Writer writer = {query, query->table->dialect == DIALECT_GOOGLESQL};
	WrittenQuery written = {.statement.may_be_slow = true};
	StringInfoData rest;
	ListCell *cell;

	initStringInfo(&rest);
	if (query->conditions != NIL)
		appendStringInfoString(&rest, " WHERE ");
	write_conditions(&writer, &rest, query->conditions, 0, AND_EXPR);
	foreach(cell, query->order)
	{
		appendStringInfoString(&rest, foreach_current_index(cell) == 0 ? " ORDER BY " : ", ");
		write_sort_key(&writer, &rest, lfirst(cell));
	}
	if (query->limit != NULL && !writer.is_loose)
		write_limit(&writer, &rest);

	written.is_loose = writer.is_loose;
	written.columns = writer.is_loose ? query->checked : query->wanted;
	written.statement.params = writer.params;
	written.statement.sql =
		psprintf("SELECT %s FROM %s%s", select_list(query->table, written.columns),
				 query->table->remote->table->sql_name, rest.data);
	return written;
}
