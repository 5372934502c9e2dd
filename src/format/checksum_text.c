/*
 * checksum_text.c
 *		The canonical text of datums, and the order of keys.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "utils/builtins.h"
#include "utils/numeric.h"

#include "format/checksum.h"

static const char *
own_type_name(const LogicalType *type)
{
	return "text";
}

const TypeSystem checksum_own_types = {
	.service = "PostgreSQL",
	.min_year = 1,
	.max_year = 9999,
	.max_integer_digits = 131072,
	.max_scale = 16383,
	.has_list_nulls = true,
	.type_name = own_type_name,
};

bool
checksum_key_is_whole(LogicalKind kind)
{
	return kind == LOGICAL_INT64 || kind == LOGICAL_DATE || kind == LOGICAL_TIME ||
		   kind == LOGICAL_DATETIME || kind == LOGICAL_TIMESTAMP;
}

static int
compare_wholes(const char *a, const char *b)
{
	int64 first = strtoi64(a, NULL, 10);
	int64 second = strtoi64(b, NULL, 10);

	return (first > second) - (first < second);
}

int
checksum_compare_keys(List *terms, List *a, List *b)
{
	int order = 0;

	for (int i = 0; order == 0 && i < list_length(terms); i++)
		order = checksum_key_is_whole(((Term *) list_nth(terms, i))->plan->type->kind)
					? compare_wholes(list_nth(a, i), list_nth(b, i))
					: strcmp(list_nth(a, i), list_nth(b, i));
	return order;
}

static void
append_whole(StringInfo out, int64 whole)
{
	enlargeStringInfo(out, MAXINT8LEN + 1);
	out->len += pg_lltoa(whole, out->data + out->len);
}

static void
append_string(StringInfo out, Span text)
{
	int characters = 0;

	for (int i = 0; i < text.length; i++)
		characters += (text.data[i] & 0xC0) != 0x80;
	append_whole(out, characters);
	appendStringInfoCharMacro(out, ':');
	appendBinaryStringInfo(out, text.data, text.length);
}

static void
append_bytes(StringInfo out, Span bytes)
{
	appendStringInfoChar(out, 'x');
	enlargeStringInfo(out, 2 * bytes.length);
	out->len += (int) hex_encode(bytes.data, bytes.length, out->data + out->len);
	out->data[out->len] = '\0';
}

static void
append_decimal(StringInfo out, Decimal decimal)
{
	decimal.scale = decimal_needed_scale(&decimal);
	enlargeStringInfo(out, decimal_room(&decimal));
	out->len = (int) (decimal_print(out->data + out->len, &decimal) - out->data);
	out->data[out->len] = '\0';
}

static void
append_float(StringInfo out, double real)
{
	int power;

	if (isnan(real) || isinf(real) || real == 0)
	{
		appendStringInfoString(out, isnan(real) ? "NaN"
									: real > 0	? "Inf"
									: real < 0	? "-Inf"
												: "0");
		return;
	}
	power = Max(ilogb(real), DBL_MIN_EXP - 1);
	append_whole(out, (int64) ldexp(real, DBL_MANT_DIG - 1 - power));
	appendStringInfoCharMacro(out, 'p');
	append_whole(out, power);
}

/* No target but this database takes the NaN that a numeric has in Spanner's PostgreSQL. */
static bool
append_nan(StringInfo out, const ValuePlan *plan, Datum datum)
{
	if (plan->system != &checksum_own_types || plan->source->form != DATUM_NUMERIC ||
		!numeric_is_nan(DatumGetNumeric(datum)))
		return false;
	appendStringInfoString(out, "NaN");
	return true;
}

static bool append_datum(StringInfo out, const ValuePlan *plan, Datum datum, bool isnull);

static bool
append_items(StringInfo out, const ValuePlan *plan, DatumItems items)
{
	bool is_list = plan->type->kind == LOGICAL_LIST;
	int count = is_list ? items.count : list_length(plan->members);

	appendStringInfoChar(out, is_list ? '[' : '(');
	for (int i = 0; i < count; i++)
	{
		const ValuePlan *member = list_nth(plan->members, is_list ? 0 : i);
		int place = is_list ? i : member->index;

		if (i > 0)
			appendStringInfoChar(out, ',');
		if (!append_datum(out, member, items.values[place], items.isnull[place]))
			return false;
	}
	appendStringInfoChar(out, is_list ? ']' : ')');
	return true;
}

/* Returns false if the plan cannot read all of it. */
static bool
append_datum(StringInfo out, const ValuePlan *plan, Datum datum, bool isnull)
{
	Value value;

	if (isnull)
	{
		appendStringInfoCharMacro(out, 'N');
		return value_check_null(plan) == NULL;
	}
	if (value_read(plan, datum, &value) != NULL)
		return append_nan(out, plan, datum);

	switch (plan->type->kind)
	{
		case LOGICAL_STRING:
			append_string(out, value.bytes);
			break;
		case LOGICAL_BYTES:
			append_bytes(out, value.bytes);
			break;
		case LOGICAL_BOOL:
			appendStringInfoString(out, value.boolean ? "true" : "false");
			break;
		case LOGICAL_FLOAT64:
			append_float(out, value.real);
			break;
		case LOGICAL_DECIMAL:
			append_decimal(out, value.decimal);
			break;
		case LOGICAL_DATE:
			append_whole(out, value.days);
			break;
		case LOGICAL_LIST:
		case LOGICAL_STRUCT:
			return append_items(out, plan, value.items);
		default:
			append_whole(out, value.integer);
	}
	return true;
}

void
checksum_append_text(StringInfo out, const Term *term, Datum datum, bool isnull)
{
	const ValuePlan *plan = term->plan;
	int start = out->len;

	if (append_datum(out, plan, datum, isnull))
		return;

	out->len = start;
	if (term->column != NULL && term->converted_to == NULL && term->column->null_if_invalid)
		appendStringInfoString(
			out, plan->type->kind == LOGICAL_LIST && !plan->system->has_list_nulls ? "[]" : "N");
	else
	{
		/* Between two tables of this database, such values still compare by their own text. */
		appendStringInfoChar(out, '!');
		if (!isnull)
			append_string(out, datum_text(plan->source, datum));
	}
}

char *
checksum_key_text(const Term *term, Datum datum)
{
	StringInfoData text;

	initStringInfo(&text);
	if (!append_datum(&text, term->plan, datum, false))
		return NULL;
	return term->plan->type->kind == LOGICAL_STRING ? strchr(text.data, ':') + 1 : text.data;
}
