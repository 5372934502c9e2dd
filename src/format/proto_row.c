/*
 * proto_row.c
 *		Rows as protobuf records.
 */
#include "postgres.h"

#include <endian.h>

#include "utils/datetime.h"

#include "format/proto_field.h"
#include "format/proto_wire.h"

#define MAX_LENGTH_SIZE 5
#define SHORTCUT_ROOM (PROTO_HEADER_ROOM + VARATT_SHORT_MAX)

ProtoEncoder *
proto_encoder_create(const RowPlan *plan, const ProtoDialect *dialect, int number, int max_size)
{
	ProtoEncoder *encoder = palloc(sizeof(ProtoEncoder));

	*encoder = (ProtoEncoder){
		.limit = row_limit(plan, max_size, proto_field_size(number, max_size) - max_size),
		.row = proto_row_field(plan, dialect, number),
		.row_room = PROTO_HEADER_ROOM,
		.length_size = 1,
	};
	encoder->row_room += encoder->row.nmembers * SHORTCUT_ROOM;
	for (int i = 0; i < encoder->row.nmembers; i++)
	{
		if (encoder->row.members[i].form == PROTO_FORM_DECIMAL)
			encoder->row_room += encoder->row.members[i].plan->type->precision + DIGITS_ROOM;
	}
	return encoder;
}

/* Values.  Each function may scribble on the eight bytes from `at`. */

static inline char *
put_tag(char *at, const ProtoField *field)
{
	memcpy(at, field->tag, sizeof(field->tag));
	return at + field->tag_size;
}

static inline char *
put_fixed(char *at, uint64 bits, int size)
{
	bits = htole64(bits);
	memcpy(at, &bits, sizeof(bits));
	return at + size;
}

/* Seven bits to each byte. */
static inline uint64
spread(uint64 bits)
{
	bits = (bits & UINT64CONST(0x000000000FFFFFFF)) | (bits & UINT64CONST(0x00FFFFFFF0000000)) << 4;
	bits = (bits & UINT64CONST(0x00003FFF00003FFF)) | (bits & UINT64CONST(0x0FFFC0000FFFC000)) << 2;
	return bits + (bits & UINT64CONST(0x3F803F803F803F80));
}

/* As proto_put_varint(), whose loop mispredicts on numbers of mixed lengths. */
static inline char *
put_number(char *at, uint64 value)
{
	const uint64 more = UINT64CONST(0x8080808080808080);
	int size = proto_varint_size(value);

	if (likely(size <= 8))
		return put_fixed(at, spread(value) | (more >> 8) >> (64 - 8 * size), size);
	put_fixed(at, spread(value) | more, 8);
	at[8] = (char) (value >> 56);
	at[9] = 1;
	return at + size;
}

static inline uint64
pack_time(uint64 micros)
{
	uint32 seconds = (uint32) (micros / USECS_PER_SEC);
	uint32 minutes = seconds / SECS_PER_MINUTE;
	uint64 packed = minutes / MINS_PER_HOUR;

	packed = packed << PACKED_MINUTE_BITS | minutes % MINS_PER_HOUR;
	packed = packed << PACKED_SECOND_BITS | seconds % SECS_PER_MINUTE;
	return packed << PACKED_MICROS_BITS | micros % USECS_PER_SEC;
}

static uint64
pack_datetime(int64 since_1970)
{
	/* Counted from Julian day 0, no time is negative. */
	uint64 micros = since_1970 + UNIX_EPOCH_JDATE * USECS_PER_DAY;
	int year;
	int month;
	int day;
	uint64 date;

	j2date((int) (micros / USECS_PER_DAY), &year, &month, &day);
	date = ((uint64) year << PACKED_MONTH_BITS | month) << PACKED_DAY_BITS | day;
	return date << (PACKED_HOUR_BITS + PACKED_MINUTE_BITS + PACKED_SECOND_BITS +
					PACKED_MICROS_BITS) |
		   pack_time(micros % USECS_PER_DAY);
}

static inline char *
put_float(char *at, float value)
{
	uint32 bits;

	memcpy(&bits, &value, sizeof(bits));
	return put_fixed(at, bits, sizeof(bits));
}

/* No service's decimals have so many digits that the length takes a second byte. */
static inline char *
put_decimal(char *at, const Decimal *decimal)
{
	char *end = decimal_print(at + 1, decimal);

	*at = (char) (end - at - 1);
	return end;
}

/* The tag and a value of bounded size. */
static pg_attribute_always_inline char *
put_scalar(char *at, const ProtoField *field, const Value *value)
{
	at = put_tag(at, field);
	if (field->form == PROTO_FORM_INTEGER)
		return put_number(at, value->integer);
	if (field->form == PROTO_FORM_DOUBLE)
		return put_fixed(at, value->integer, sizeof(double));
	if (field->form == PROTO_FORM_DECIMAL)
		return put_decimal(at, &value->decimal);
	if (field->form == PROTO_FORM_BOOL)
		return put_fixed(at, value->boolean, 1);
	if (field->form == PROTO_FORM_DAYS)
		return put_number(at, value->days);
	if (field->form == PROTO_FORM_FLOAT)
		return put_float(at, (float) value->real);
	return put_number(at, field->form == PROTO_FORM_PACKED_TIME ? pack_time(value->micros)
																: pack_datetime(value->micros));
}

static inline char *
put_bytes(char *at, const ProtoField *field, Span bytes)
{
	at = proto_put_varint(put_tag(at, field), bytes.length);
	memcpy(at, bytes.data, bytes.length);
	return at + bytes.length;
}

/* Messages */

/* Writes the length of all from `start` on, for which `reserved` bytes were left before it. */
static inline int
close_message(StringInfo out, int start, int reserved)
{
	int length = out->len - start;
	int size = proto_varint_size(length);

	if (size != reserved)
	{
		buffer_room(out, MAX_LENGTH_SIZE);
		memmove(out->data + start + size - reserved, out->data + start, length);
		out->len += size - reserved;
	}
	proto_put_varint(out->data + start - reserved, length);
	return size;
}

static const ValueFault *append_items(const ProtoEncoder *encoder, const ProtoField *field,
									  const DatumItems *items, StringInfo out);

static const ValueFault *
append_message(const ProtoEncoder *encoder, const ProtoField *field, const DatumItems *items,
			   StringInfo out)
{
	const ValueFault *fault;
	int start;

	buffer_advance(out, put_tag(buffer_room(out, PROTO_HEADER_ROOM), field) + 1);
	start = out->len;
	fault = append_items(encoder, field, items, out);
	close_message(out, start, 1);
	return fault;
}

static pg_attribute_always_inline const ValueFault *
append_value(const ProtoEncoder *encoder, const ProtoField *field, const Value *value,
			 StringInfo out)
{
	int room = PROTO_HEADER_ROOM;

	if (field->form == PROTO_FORM_LIST)
		return append_items(encoder, field, &value->items, out);
	if (field->form == PROTO_FORM_MESSAGE)
		return append_message(encoder, field, &value->items, out);
	if (field->form == PROTO_FORM_BYTES)
	{
		if (unlikely(value->bytes.length > encoder->limit.room))
			return row_limit_fault(&encoder->limit, value->bytes.length);
		room += value->bytes.length;
		buffer_advance(out, put_bytes(buffer_room(out, room), field, value->bytes));
		return NULL;
	}
	if (field->form == PROTO_FORM_DECIMAL)
		room += decimal_room(&value->decimal);
	buffer_advance(out, put_scalar(buffer_room(out, room), field, value));
	return NULL;
}

static pg_attribute_always_inline const ValueFault *
append_item(const ProtoEncoder *encoder, const ProtoField *field, Datum datum, bool isnull,
			StringInfo out)
{
	Value value;
	const ValueFault *fault;

	if (isnull)
		return value_check_null(field->plan);
	fault = value_read(field->plan, datum, &value);
	return unlikely(fault != NULL) ? fault : append_value(encoder, field, &value, out);
}

/* Puts a sound value that has a shortcut, given SHORTCUT_ROOM.  Returns NULL for any other. */
static pg_attribute_always_inline char *
put_by_shortcut(char *at, const ProtoField *field, Datum datum)
{
	int64 whole;

	if (field->shortcut == VALUE_WHOLE && likely(value_read_whole(field->plan, datum, &whole)))
		return put_number(put_tag(at, field), whole);
	if (field->shortcut == VALUE_DOUBLE)
		return put_fixed(put_tag(at, field), datum, sizeof(double));
	if (field->shortcut == VALUE_BYTES && datum_is_short(datum))
		return put_bytes(at, field, datum_bytes(datum));
	if (field->shortcut == VALUE_UUID)
		return datum_print_uuid(put_fixed(put_tag(at, field), UUID_TEXT_LENGTH, 1), datum);
	return NULL;
}

/* A list's elements, or a message's fields. */
static const ValueFault *
append_items(const ProtoEncoder *encoder, const ProtoField *field, const DatumItems *items,
			 StringInfo out)
{
	bool is_list = field->form == PROTO_FORM_LIST;
	int count = is_list ? items->count : field->nmembers;
	int start = out->len;

	for (int i = 0; i < count; i++)
	{
		const ProtoField *member = &field->members[is_list ? 0 : i];
		int index = is_list ? i : member->plan->index;
		Datum datum = items->values[index];
		bool isnull = items->isnull[index];
		char *end = isnull ? NULL : put_by_shortcut(buffer_room(out, SHORTCUT_ROOM), member, datum);
		const ValueFault *fault;

		if (end != NULL)
			buffer_advance(out, end);
		else if (unlikely((fault = append_item(encoder, member, datum, isnull, out)) != NULL))
			return fault;
		if (unlikely(out->len - start > encoder->limit.room))
			return row_limit_fault(&encoder->limit, out->len - start);
	}
	return NULL;
}

/* Rows */

static void
write_column(const void *context, const Row *row, int column, bool dropped, StringInfo out)
{
	const ProtoEncoder *encoder = context;
	int before = out->len;
	const ValueFault *fault;

	if (dropped)
		return;
	fault = append_item(encoder, &encoder->row.members[column], row->values[column],
						row->isnull[column], out);
	if (fault != NULL)
	{
		row_reject_value(encoder->limit.schema, row, column, fault);
		out->len = before;
	}
}

/*
 * Returns false, having written some of it, if the row is too large.  Scalars and short strings go
 * straight into room that was made for the whole row.
 */
static inline bool
append_columns(const ProtoEncoder *encoder, const Row *row, char *at, StringInfo out)
{
	const ProtoField *field = encoder->row.members;
	const Datum *values = row->values;
	const bool *isnull = row->isnull;
	int count = encoder->row.nmembers;
	int start = out->len;

	for (int i = 0; i < count; i++, field++)
	{
		Value value;
		char *end;

		if (isnull[i])
		{
			if (unlikely(!field->takes_null))
				row_reject_value(encoder->limit.schema, row, i, value_check_null(field->plan));
		}
		else if ((end = put_by_shortcut(at, field, values[i])) != NULL)
			at = end;
		else if (field->form < PROTO_FORM_BYTES &&
				 likely(value_read(field->plan, values[i], &value) == NULL))
			at = put_scalar(at, field, &value);
		else
		{
			buffer_advance(out, at);
			write_column(encoder, row, i, false, out);
			if (unlikely(out->len - start > encoder->limit.room))
				return false;
			at = buffer_room(out, encoder->row_room);
		}
	}
	buffer_advance(out, at);
	return out->len - start <= encoder->limit.room;
}

bool
proto_encode_row(ProtoEncoder *encoder, const Row *row, StringInfo out)
{
	int before = out->len;
	int64 nulled_before = run_totals.nulled_values;
	char *at = put_tag(buffer_room(out, encoder->row_room), &encoder->row) + encoder->length_size;
	int start;

	buffer_advance(out, at);
	start = out->len;
	if (unlikely(!append_columns(encoder, row, at, out)))
	{
		out->len = start;
		row_limit_fit(&encoder->limit, write_column, encoder, row, nulled_before, out);
	}
	if (unlikely(row_is_rejected()))
	{
		out->len = before;
		return false;
	}
	encoder->length_size = close_message(out, start, encoder->length_size);
	return true;
}
