/*
 * decode.c
 *		From Spanner's values to datums.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "common/base64.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "spanner/decode.h"
#include "spanner/jsonb.h"
#include "spanner/parse.h"
#include "spanner/struct_json.h"

#define REMEDY(type)                                                                               \
	"Give the column \"type\": \"" type "\" (\"" type                                              \
	"[]\" for an array) in the sink's \"columns\"."

#define NUMERIC_TYPMOD ((SPANNER_NUMERIC_PRECISION << 16 | SPANNER_NUMERIC_SCALE) + VARHDRSZ)

const ValueFault spanner_malformed_value = {.sqlstate = ERRCODE_PROTOCOL_VIOLATION};

static const ValueFault nul_character = {
	ERRCODE_UNTRANSLATABLE_CHARACTER,
	"The string has a NUL character, which PostgreSQL's text cannot hold.", REMEDY("bytea")};
static const ValueFault not_utf8 = {ERRCODE_CHARACTER_NOT_IN_REPERTOIRE,
									"The string is not valid UTF-8.", REMEDY("bytea")};
static const ValueFault untranslatable = {
	ERRCODE_UNTRANSLATABLE_CHARACTER,
	"The value has a character that this database's encoding lacks.",
	"Use a database in UTF8, or for a STRING give the column \"type\": \"bytea\" in the sink's "
	"\"columns\"."};
static const ValueFault interval_nanoseconds = {
	ERRCODE_DATETIME_VALUE_OUT_OF_RANGE,
	"The interval has nanoseconds, and PostgreSQL keeps only microseconds.", REMEDY("text")};

static inline const ValueFault *
malformed_unless(bool parsed)
{
	return parsed ? NULL : &spanner_malformed_value;
}

static const ValueFault *
decode_bool(const Decoder *decoder, const SpannerValue *value, Decoded *out)
{
	if (value->kind != VALUE_BOOL)
		return &spanner_malformed_value;
	out->datum = BoolGetDatum(wire_integer(value->body) != 0);
	return NULL;
}

static const ValueFault *
decode_int8(const Decoder *decoder, const SpannerValue *value, Decoded *out)
{
	int64 number;

	if (value->kind != VALUE_STRING || !spanner_parse_int64(value->body, &number))
		return &spanner_malformed_value;
	out->datum = Int64GetDatum(number);
	return NULL;
}

static const ValueFault *
decode_float(const Decoder *decoder, const SpannerValue *value, Decoded *out)
{
	double number;

	if (!spanner_parse_float(value, &number))
		return &spanner_malformed_value;
	out->datum =
		decoder->typid == FLOAT4OID ? Float4GetDatum((float4) number) : Float8GetDatum(number);
	return NULL;
}

static const ValueFault *
decode_numeric(const Decoder *decoder, const SpannerValue *value, Decoded *out)
{
	bool fixed = decoder->type->annotation != SPANNER_PG_NUMERIC;

	return malformed_unless(value->kind == VALUE_STRING &&
							spanner_parse_numeric(value->body, fixed, &out->datum));
}

static const ValueFault *
decode_date(const Decoder *decoder, const SpannerValue *value, Decoded *out)
{
	DateADT date;

	if (value->kind != VALUE_STRING || !spanner_parse_date(value->body, &date))
		return &spanner_malformed_value;
	out->datum = DateADTGetDatum(date);
	return NULL;
}

static const ValueFault *
decode_timestamp(const Decoder *decoder, const SpannerValue *value, Decoded *out)
{
	TimestampTz time;

	if (value->kind != VALUE_STRING || !spanner_parse_timestamp(value->body, &time, &out->nanos))
		return &spanner_malformed_value;
	out->datum = TimestampTzGetDatum(time);
	out->cut += out->nanos != 0;
	return NULL;
}

static const ValueFault *
decode_interval(const Decoder *decoder, const SpannerValue *value, Decoded *out)
{
	Interval *interval = palloc(sizeof(Interval));
	int nanos;

	if (value->kind != VALUE_STRING || !spanner_parse_interval(value->body, interval, &nanos))
		return &spanner_malformed_value;
	out->datum = IntervalPGetDatum(interval);
	return nanos != 0 ? &interval_nanoseconds : NULL;
}

static const ValueFault *
decode_uuid(const Decoder *decoder, const SpannerValue *value, Decoded *out)
{
	pg_uuid_t *uuid = palloc(sizeof(pg_uuid_t));

	out->datum = UUIDPGetDatum(uuid);
	return malformed_unless(value->kind == VALUE_STRING && spanner_parse_uuid(value->body, uuid));
}

static const ValueFault *
decode_base64(const Decoder *decoder, const SpannerValue *value, Decoded *out)
{
	int length = (int) wire_size(value->body);
	int room = pg_b64_dec_len(length);
	bytea *bytes = palloc(VARHDRSZ + room);
	int size = pg_b64_decode(value->body.at, length, (void *) VARDATA(bytes), room);

	if (value->kind != VALUE_STRING || size < 0)
		return &spanner_malformed_value;
	SET_VARSIZE(bytes, VARHDRSZ + size);
	out->datum = PointerGetDatum(bytes);
	return NULL;
}

/* A string's bytes as they are. */
static const ValueFault *
decode_raw(const Decoder *decoder, const SpannerValue *value, Decoded *out)
{
	out->datum =
		PointerGetDatum(cstring_to_text_with_len(value->body.at, (int) wire_size(value->body)));
	return malformed_unless(value->kind == VALUE_STRING);
}

/* Whether every byte is from 1 to 127, and so means the same in any server encoding. */
static inline bool
is_plain(Wire text)
{
	const uint64 ones = UINT64CONST(0x0101010101010101);
	uint64 seen = 0;
	uint64 word;

	if (wire_size(text) < sizeof(word))
	{
		for (; text.at < text.end; text.at++)
			seen |= (uint8) (*text.at | (*text.at - 1));
		return seen < HIGHBIT;
	}
	for (; wire_size(text) > sizeof(word); text.at += sizeof(word))
	{
		memcpy(&word, text.at, sizeof(word));
		seen |= word | (word - ones);
	}
	memcpy(&word, text.end - sizeof(word), sizeof(word));
	return ((seen | word | (word - ones)) & ones * HIGHBIT) == 0;
}

/* Checks UTF-8 text, and replaces it with its form in the server's encoding. */
static const ValueFault *
to_server_encoding(const Decoder *decoder, Wire *text)
{
	int length = (int) wire_size(*text);
	int valid;
	size_t room;
	char *converted;

	if (is_plain(*text))
		return NULL;
	valid = pg_encoding_verifymbstr(PG_UTF8, text->at, length);
	if (valid < length)
		return text->at[valid] == '\0' ? &nul_character : &not_utf8;
	if (!OidIsValid(decoder->conversion))
		return NULL;

	room = (size_t) length * MAX_CONVERSION_GROWTH + 1;
	converted = palloc(room);
	if (pg_do_encoding_conversion_buf(decoder->conversion, PG_UTF8, GetDatabaseEncoding(),
									  (unsigned char *) unconstify(char *, text->at), length,
									  (unsigned char *) converted, (int) room, true) < length)
		return &untranslatable;
	*text = wire_of(converted, strlen(converted));
	return NULL;
}

static const ValueFault *
decode_text(const Decoder *decoder, const SpannerValue *value, Decoded *out)
{
	Wire text = value->body;
	const ValueFault *fault;

	if (value->kind != VALUE_STRING)
		return &spanner_malformed_value;
	fault = to_server_encoding(decoder, &text);
	out->datum = PointerGetDatum(cstring_to_text_with_len(text.at, (int) wire_size(text)));
	return fault;
}

/* Turns the error being handled into a fault if the data caused it, and else throws it on. */
static const ValueFault *
catch_json_fault(const Decoder *decoder, MemoryContext context)
{
	ValueFault *fault;
	ErrorData *error;

	if (ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_DATA_EXCEPTION)
		PG_RE_THROW();
	MemoryContextSwitchTo(context);
	error = CopyErrorData();
	FlushErrorState();

	fault = palloc(sizeof(ValueFault));
	fault->sqlstate = error->sqlerrcode;
	fault->problem = psprintf("PostgreSQL refuses the document: %s.%s%s", error->message,
							  error->detail ? " " : "", error->detail ? error->detail : "");
	fault->remedy = decoder->typid == JSONBOID ? REMEDY("json") : REMEDY("text");
	return fault;
}

/* The JSON parsers hold nothing but memory, so catching their errors needs no subtransaction. */
static const ValueFault *
decode_json(const Decoder *decoder, const SpannerValue *value, Decoded *out)
{
	MemoryContext context = CurrentMemoryContext;
	Wire text = value->body;
	const ValueFault *volatile fault;

	if (value->kind != VALUE_STRING)
		return &spanner_malformed_value;
	fault = to_server_encoding(decoder, &text);
	if (fault != NULL || (decoder->typid == JSONBOID && spanner_parse_jsonb(text, &out->datum)))
		return fault;

	PG_TRY();
	{
		out->datum = DirectFunctionCall1(decoder->typid == JSONBOID ? jsonb_in : json_in,
										 CStringGetDatum(pnstrdup(text.at, wire_size(text))));
	}
	PG_CATCH();
	{
		fault = catch_json_fault(decoder, context);
	}
	PG_END_TRY();
	return fault;
}

/* A STRUCT, or an array of them, by way of JSON text. */
static const ValueFault *
decode_struct(const Decoder *decoder, const SpannerValue *value, Decoded *out)
{
	StringInfoData json;

	initStringInfo(&json);
	if (!spanner_json_append(&json, decoder->type, value))
		return &spanner_malformed_value;
	return decoder->element->decode(
		decoder->element, &(SpannerValue){VALUE_STRING, wire_of(json.data, json.len)}, out);
}

static const ValueFault *
decode_array(const Decoder *decoder, const SpannerValue *value, Decoded *out)
{
	const Decoder *element = decoder->element;
	Wire rest = value->body;
	SpannerValue item;
	int count = 0;
	int lower_bound = 1;
	Datum *datums;
	bool *nulls;

	if (value->kind != VALUE_LIST)
		return &spanner_malformed_value;
	while (wire_find(&rest, WIRE_LIST_ELEMENT, &item.body))
		count++;
	datums = palloc(sizeof(Datum) * count);
	nulls = palloc(sizeof(bool) * count);

	rest = value->body;
	for (int i = 0; wire_next_value(&rest, WIRE_LIST_ELEMENT, &item); i++)
	{
		const ValueFault *fault;

		CHECK_FOR_INTERRUPTS();
		nulls[i] = item.kind == VALUE_NULL;
		if (!nulls[i] && (fault = element->decode(element, &item, out)) != NULL)
			return fault;
		datums[i] = out->datum;
	}
	out->datum =
		PointerGetDatum(construct_md_array(datums, nulls, 1, &count, &lower_bound, element->typid,
										   element->typlen, element->typbyval, element->typalign));
	return NULL;
}

/* Each type in which a Spanner type can arrive.  Its first is the default. */
static const struct
{
	int code;
	Oid typid;
	DecodeFunction decode;
} mappings[] = {
	{SPANNER_BOOL, BOOLOID, decode_bool},
	{SPANNER_INT64, INT8OID, decode_int8},
	{SPANNER_INT64, TEXTOID, decode_text},
	{SPANNER_ENUM, INT8OID, decode_int8},
	{SPANNER_ENUM, TEXTOID, decode_text},
	{SPANNER_FLOAT32, FLOAT4OID, decode_float},
	{SPANNER_FLOAT64, FLOAT8OID, decode_float},
	{SPANNER_NUMERIC, NUMERICOID, decode_numeric},
	{SPANNER_NUMERIC, TEXTOID, decode_text},
	{SPANNER_DATE, DATEOID, decode_date},
	{SPANNER_DATE, TEXTOID, decode_text},
	{SPANNER_TIMESTAMP, TIMESTAMPTZOID, decode_timestamp},
	{SPANNER_TIMESTAMP, TEXTOID, decode_text},
	{SPANNER_INTERVAL, INTERVALOID, decode_interval},
	{SPANNER_INTERVAL, TEXTOID, decode_text},
	{SPANNER_STRING, TEXTOID, decode_text},
	{SPANNER_STRING, BYTEAOID, decode_raw},
	{SPANNER_BYTES, BYTEAOID, decode_base64},
	{SPANNER_PROTO, BYTEAOID, decode_base64},
	{SPANNER_UUID, UUIDOID, decode_uuid},
	{SPANNER_UUID, TEXTOID, decode_text},
	{SPANNER_JSON, JSONBOID, decode_json},
	{SPANNER_JSON, JSONOID, decode_json},
	{SPANNER_JSON, TEXTOID, decode_text},
	{SPANNER_STRUCT, JSONBOID, decode_struct},
	{SPANNER_STRUCT, JSONOID, decode_struct},
	{SPANNER_STRUCT, TEXTOID, decode_struct},
};

/* Whether the type becomes a PostgreSQL array.  An array of structs is one document instead. */
static bool
is_plain_array(const SpannerType *type)
{
	return type->code == SPANNER_ARRAY && type->element->code != SPANNER_STRUCT;
}

static const SpannerType *
without_array(const SpannerType *type)
{
	return type->code == SPANNER_ARRAY ? type->element : type;
}

/* The types in which a column can arrive, the default first. */
static List *
types_for(const SpannerType *type, const char *column)
{
	const SpannerType *base = without_array(type);
	List *types = NIL;

	for (size_t i = 0; i < lengthof(mappings); i++)
	{
		if (mappings[i].code == base->code)
			types = lappend_oid(types, is_plain_array(type) ? get_array_type(mappings[i].typid)
															: mappings[i].typid);
	}
	if (types == NIL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("column \"%s\" has a Spanner type that rivet does not know", column),
				errdetail("The type's code is %d.", base->code),
				errhint("Leave the column out with \"select\", or cast it in a \"query\"."));
	for (int i = 0; i < base->nfields; i++)
		list_free(types_for(base->fields[i].type, column));
	return types;
}

RowColumn *
spanner_describe_column(RowSchema *schema, int index, const char *name, const SpannerType *type)
{
	const SpannerType *base = without_array(type);
	List *types = types_for(type, name);
	bool fixed = base->code == SPANNER_NUMERIC && base->annotation != SPANNER_PG_NUMERIC;
	RowColumn *column =
		row_schema_set(schema, index, name, linitial_oid(types), fixed ? NUMERIC_TYPMOD : -1);

	column->other_types = list_delete_first(types);
	return column;
}

const Decoder *
spanner_decoder(const SpannerType *type, Oid typid)
{
	static const SpannerType json = {.code = SPANNER_JSON};
	Decoder *decoder = palloc0(sizeof(Decoder));

	decoder->type = type;
	decoder->typid = typid;
	get_typlenbyvalalign(typid, &decoder->typlen, &decoder->typbyval, &decoder->typalign);
	if (is_plain_array(type))
	{
		decoder->decode = decode_array;
		decoder->element = spanner_decoder(type->element, get_element_type(typid));
		return decoder;
	}

	for (size_t i = 0; i < lengthof(mappings); i++)
	{
		if (mappings[i].code == without_array(type)->code && mappings[i].typid == typid)
			decoder->decode = mappings[i].decode;
	}
	if (decoder->decode == NULL)
		elog(ERROR, "cannot decode Spanner type %d as type %u", type->code, typid);
	if (decoder->decode == decode_struct)
	{
		decoder->type = spanner_json_name_fields(type);
		decoder->element = spanner_decoder(&json, typid);
	}
	if (GetDatabaseEncoding() != PG_UTF8 && GetDatabaseEncoding() != PG_SQL_ASCII)
		decoder->conversion = FindDefaultConversionProc(PG_UTF8, GetDatabaseEncoding());
	return decoder;
}
