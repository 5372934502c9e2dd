/*
 * json_row.c
 *		Rows as JSON objects.
 */
#include "postgres.h"

#include <math.h>

#include "common/base64.h"
#include "nodes/bitmapset.h"
#include "utils/datetime.h"

#include "format/json_row.h"
#include "row/json_text.h"

/* A key is copied in blocks of this size, which is faster than copying its exact length. */
#define KEY_BLOCK 16

/* Enough for any value of fixed size, and for what its printer may scribble after it. */
#define SCALAR_ROOM (2 * DIGITS_ROOM)

#define DATE_LENGTH 10
#define MAX_SAFE_INTEGER ((INT64CONST(1) << 53) - 1)

typedef struct JsonField JsonField;

struct JsonField
{
	const ValuePlan *plan;
	LogicalKind kind;
	int index;
	const char *key; /* ,"name": */
	int key_length;
	int nmembers;
	JsonField *members;

	/* The last date printed, since neighbouring rows tend to share it. */
	int32 day;
	char date[DATE_LENGTH + sizeof(uint64)];
};

struct JsonEncoder
{
	const RowSchema *schema;
	const char *service;
	int max_size;
	int ncolumns;
	JsonField *columns;
};

static const ValueFault *append_nested(const JsonEncoder *encoder, JsonField *field,
									   const DatumItems *items, StringInfo out);

static JsonField *
create_fields(List *plans)
{
	JsonField *fields = palloc(sizeof(JsonField) * list_length(plans));

	for (int i = 0; i < list_length(plans); i++)
	{
		const ValuePlan *plan = list_nth(plans, i);
		const char *name = plan->type->name;
		StringInfoData key;

		/* A list's element has only the comma. */
		initStringInfo(&key);
		json_append_char(&key, ',');
		if (name != NULL)
		{
			json_append_string(&key, (Span){name, (int) strlen(name)});
			json_append_char(&key, ':');
		}
		memset(json_room(&key, KEY_BLOCK), 0, KEY_BLOCK);
		fields[i] = (JsonField){
			.plan = plan,
			.kind = plan->type->kind,
			.index = plan->index,
			.key = key.data,
			.key_length = key.len,
			.nmembers = list_length(plan->members),
			.members = create_fields(plan->members),
			.day = PG_INT32_MIN,
		};
	}
	return fields;
}

JsonEncoder *
json_encoder_create(const RowPlan *plan, int max_size)
{
	JsonEncoder *encoder = palloc(sizeof(JsonEncoder));

	*encoder = (JsonEncoder){
		.schema = plan->schema,
		.service = ((ValuePlan *) linitial(plan->columns))->system->service,
		.max_size = max_size,
		.ncolumns = list_length(plan->columns),
		.columns = create_fields(plan->columns),
	};
	return encoder;
}

static inline char *
print_key(const JsonField *field, StringInfo out)
{
	char *at = json_room(out, field->key_length + SCALAR_ROOM);

	memcpy(at, field->key, KEY_BLOCK);
	for (int done = KEY_BLOCK; done < field->key_length; done += KEY_BLOCK)
		memcpy(at + done, field->key + done, KEY_BLOCK);
	return at + field->key_length;
}

static inline char *
print_integer(char *at, int64 value)
{
	if (likely(value >= -MAX_SAFE_INTEGER && value <= MAX_SAFE_INTEGER))
		return digits_integer(at, value);
	*at++ = '"';
	at = digits_long(at, value);
	*at++ = '"';
	return at;
}

static inline char *
print_double(char *at, double value)
{
	if (likely(isfinite(value)))
		return digits_double(at, value);
	return stpcpy(at, isnan(value) ? "\"nan\"" : value > 0 ? "\"inf\"" : "\"-inf\"");
}

static pg_noinline void
remember_date(JsonField *field, int32 day)
{
	int year;
	int month;
	int day_of_month;

	j2date(day + UNIX_EPOCH_JDATE, &year, &month, &day_of_month);
	digits_padded(field->date, year * 1000 + month, 7);
	digits_padded(field->date + 7, day_of_month, 3);
	field->date[4] = field->date[7] = '-';
	field->day = day;
}

static inline char *
print_date(char *at, JsonField *field, int32 day)
{
	if (day != field->day)
		remember_date(field, day);
	memcpy(at, field->date, DATE_LENGTH);
	return at + DATE_LENGTH;
}

static inline char *
print_time(char *at, uint64 micros)
{
	/* Turns the zeros in HH0MM0SS into colons. */
	const uint64 colons = (uint64) (':' - '0') << 16 | (uint64) (':' - '0') << 40;
	uint32 seconds = (uint32) (micros / USECS_PER_SEC);
	uint32 minutes = seconds / SECS_PER_MINUTE;
	uint32 clock = minutes / MINS_PER_HOUR * 1000000 + minutes % MINS_PER_HOUR * 1000 +
				   seconds % SECS_PER_MINUTE;
	uint64 fraction = digits_spread(micros % USECS_PER_SEC) >> 16;

	digits_store(at, digits_spread(clock) + DIGITS_ZEROS + colons);
	if (fraction == 0)
		return at + 8;
	at[8] = '.';
	digits_store(at + 9, fraction | DIGITS_ZEROS);
	return at + 10 + pg_leftmost_one_pos64(fraction) / 8;
}

static inline char *
print_calendar(char *at, JsonField *field, const Value *value)
{
	*at++ = '"';
	if (field->kind == LOGICAL_DATE)
		at = print_date(at, field, value->days);
	else if (field->kind == LOGICAL_TIME)
		at = print_time(at, value->micros);
	else
	{
		/* Counted from Julian day 0, no time is negative. */
		uint64 micros = value->micros + UNIX_EPOCH_JDATE * USECS_PER_DAY;

		at = print_date(at, field, (int32) (micros / USECS_PER_DAY) - UNIX_EPOCH_JDATE);
		*at++ = 'T';
		at = print_time(at, micros % USECS_PER_DAY);
		*at = 'Z';
		at += field->kind == LOGICAL_TIMESTAMP;
	}
	*at++ = '"';
	return at;
}

static void
append_decimal(StringInfo out, const Decimal *decimal)
{
	char *at = json_room(out, decimal_room(decimal) + 2);

	*at++ = '"';
	at = decimal_print(at, decimal);
	*at++ = '"';
	json_advance(out, at);
}

static void
append_base64(StringInfo out, Span bytes)
{
	int length = pg_b64_enc_len(bytes.length);
	char *at = json_room(out, length + 2);

	*at++ = '"';
	at += pg_b64_encode(bytes.data, bytes.length, at, length);
	*at++ = '"';
	json_advance(out, at);
}

static const ValueFault *
size_fault(const JsonEncoder *encoder, int size)
{
	ValueFault *fault = palloc(sizeof(ValueFault));

	*fault = (ValueFault){
		ERRCODE_PROGRAM_LIMIT_EXCEEDED,
		psprintf("The row takes at least %d bytes, and a request to %s has room for %d.", size,
				 encoder->service, encoder->max_size),
		"Shorten the value, or leave the column out of the source's \"select\".  With \"invalid\": "
		"\"null\" for it in the sink's \"columns\", such values are left out instead.",
	};
	return fault;
}

/* Appends a comma, the field's key if it has one, and the value. */
static pg_attribute_always_inline const ValueFault *
append_value(const JsonEncoder *encoder, JsonField *field, Datum datum, StringInfo out)
{
	Value value;
	const ValueFault *fault = value_read(field->plan, datum, &value);
	char *at;

	if (unlikely(fault != NULL))
		return fault;
	at = print_key(field, out);
	switch (field->kind)
	{
		case LOGICAL_BOOL:
			memcpy(at, value.boolean ? "true" : "false", 5);
			json_advance(out, at + 5 - value.boolean);
			return NULL;
		case LOGICAL_INT64:
			json_advance(out, print_integer(at, value.integer));
			return NULL;
		case LOGICAL_FLOAT64:
			json_advance(out, print_double(at, value.real));
			return NULL;
		case LOGICAL_DATE:
		case LOGICAL_TIME:
		case LOGICAL_DATETIME:
		case LOGICAL_TIMESTAMP:
			json_advance(out, print_calendar(at, field, &value));
			return NULL;
		case LOGICAL_DECIMAL:
			json_advance(out, at);
			append_decimal(out, &value.decimal);
			return NULL;
		case LOGICAL_LIST:
		case LOGICAL_STRUCT:
			json_advance(out, at);
			return append_nested(encoder, field, &value.items, out);
		default:
			json_advance(out, at);
			if (unlikely(value.bytes.length > encoder->max_size))
				return size_fault(encoder, value.bytes.length);
			if (field->kind == LOGICAL_BYTES)
				append_base64(out, value.bytes);
			else
				json_append_string(out, value.bytes);
			return NULL;
	}
}

static void
append_null(const JsonField *field, StringInfo out)
{
	if (field->plan->type->has_default)
		json_advance(out,
					 stpcpy(print_key(field, out), field->kind == LOGICAL_LIST ? "[]" : "null"));
}

static pg_attribute_always_inline const ValueFault *
append_item(const JsonEncoder *encoder, JsonField *field, Datum datum, bool isnull, StringInfo out)
{
	if (likely(!isnull))
		return append_value(encoder, field, datum, out);
	append_null(field, out);
	return value_check_null(field->plan);
}

/* Puts brackets around the items from `start` on.  The first one's comma makes way. */
static inline void
enclose(StringInfo out, int start, const char *brackets)
{
	if (out->len == start)
		json_append_char(out, ',');
	out->data[start] = brackets[0];
	json_append_char(out, brackets[1]);
}

static const ValueFault *
append_nested(const JsonEncoder *encoder, JsonField *field, const DatumItems *items, StringInfo out)
{
	bool is_list = field->kind == LOGICAL_LIST;
	int count = is_list ? items->count : field->nmembers;
	int start = out->len;

	for (int i = 0; i < count; i++)
	{
		JsonField *member = &field->members[is_list ? 0 : i];
		int index = is_list ? i : member->index;
		const ValueFault *fault =
			append_item(encoder, member, items->values[index], items->isnull[index], out);

		if (fault != NULL)
			return fault;
		if (out->len - start > encoder->max_size)
			return size_fault(encoder, out->len - start);
	}
	enclose(out, start, is_list ? "[]" : "{}");
	return NULL;
}

/*
 * Appends the row, but NULL for the columns in `dropped`.  Returns -1 if it fits, and otherwise its
 * widest column so far.
 */
static pg_attribute_always_inline int
append_row(JsonEncoder *encoder, const Row *row, const Bitmapset *dropped, StringInfo out)
{
	int start = out->len;
	int widest = 0;
	int widest_size = 0;

	for (int i = 0; i < encoder->ncolumns; i++)
	{
		JsonField *field = &encoder->columns[i];
		int before = out->len;
		const ValueFault *fault = NULL;

		if (dropped != NULL && bms_is_member(i, dropped))
			append_null(field, out);
		else
			fault = append_item(encoder, field, row->values[i], row->isnull[i], out);
		if (unlikely(fault != NULL))
		{
			row_reject_value(encoder->schema, row, i, fault);
			out->len = before;
			append_null(field, out);
		}
		if (out->len - before > widest_size)
		{
			widest = i;
			widest_size = out->len - before;
		}
		if (unlikely(out->len - start >= encoder->max_size))
			return widest;
	}
	enclose(out, start, "{}");
	return -1;
}

void
json_encode_row(JsonEncoder *encoder, const Row *row, StringInfo out)
{
	int start = out->len;
	int64 nulled_before = run_totals.nulled_values;
	Bitmapset *dropped = NULL;
	int widest;

	while (unlikely((widest = append_row(encoder, row, dropped, out)) >= 0))
	{
		/* The next try counts the row's other invalid values again. */
		run_totals.nulled_values = nulled_before++;
		row_reject_value(encoder->schema, row, widest, size_fault(encoder, out->len - start));
		dropped = bms_add_member(dropped, widest);
		out->len = start;
	}
}
