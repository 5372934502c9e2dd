/*
 * parquet_zstd.c
 *		Compressing pages with no more effort than each column repays.
 *
 * The search for repeats is most of what Parquet costs, and it finds nothing in random numbers and
 * next to nothing in hex digits.  So a page is now and then compressed both with and without it,
 * and the pages that follow get the least effort that came close to the best size.  Every effort
 * makes an ordinary frame.
 */
#include "postgres.h"

#include <zstd.h>

#include "format/parquet_plain.h"
#include "format/parquet_zstd.h"

/* Less effort may make a page larger by one part in so many. */
#define TOLERANCE 12

#define MIN_COMPRESSED_SIZE 64
#define MIN_TRIAL_SIZE 2048
#define MIN_INTERVAL_PAGES 8
#define MAX_INTERVAL_PAGES 32

/* A frame's header: the magic number, these two bytes, and the content's size in four. */
#define FRAME_DESCRIPTOR 0x80
#define WINDOW_OF_ONE_BLOCK 0x38
#define FRAME_HEADER_SIZE 10
#define BLOCK_HEADER_SIZE 3

/* ZSTD_c_literalCompressionMode, and its setting that keeps Huffman coding on at any speed. */
#define LITERAL_MODE ZSTD_c_experimentalParam5
#define LITERALS_CODED 1

struct ParquetZstd
{
	ZSTD_CCtx *matcher;
	ZSTD_CCtx *coder;
	MemoryContextCallback cleanup;
};

static Size
checked(Size result)
{
	if (ZSTD_isError(result))
		ereport(ERROR, errcode(ERRCODE_EXTERNAL_ROUTINE_EXCEPTION),
				errmsg("could not compress a Parquet page: %s", ZSTD_getErrorName(result)));
	return result;
}

static void
free_contexts(void *argument)
{
	ParquetZstd *zstd = argument;

	ZSTD_freeCCtx(zstd->matcher);
	ZSTD_freeCCtx(zstd->coder);
}

ParquetZstd *
parquet_zstd_create(void)
{
	ParquetZstd *zstd = palloc(sizeof(ParquetZstd));

	*zstd = (ParquetZstd){ZSTD_createCCtx(), ZSTD_createCCtx(), {free_contexts, zstd}};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &zstd->cleanup);
	if (zstd->matcher == NULL || zstd->coder == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	checked(ZSTD_CCtx_setParameter(zstd->matcher, ZSTD_c_compressionLevel, 1));

	/* The fastest level strides over a whole block between looks for a repeat. */
	checked(ZSTD_CCtx_setParameter(zstd->coder, ZSTD_c_compressionLevel, ZSTD_minCLevel()));
	checked(ZSTD_CCtx_setParameter(zstd->coder, ZSTD_c_hashLog, 6));
	checked(ZSTD_CCtx_setParameter(zstd->coder, LITERAL_MODE, LITERALS_CODED));
	return zstd;
}

Size
parquet_zstd_room(Size size)
{
	return ZSTD_compressBound(size);
}

/* The library has no call that stores without looking. */
static Size
store(char *out, const char *page, Size size)
{
	char *at = out + FRAME_HEADER_SIZE;

	parquet_store32(out, ZSTD_MAGICNUMBER);
	out[4] = (char) FRAME_DESCRIPTOR;
	out[5] = WINDOW_OF_ONE_BLOCK;
	parquet_store32(out + 6, (uint32) size);
	do
	{
		Size block = Min(size, ZSTD_BLOCKSIZE_MAX);

		parquet_store32(at, (uint32) block << 3 | (block == size));
		memcpy(at + BLOCK_HEADER_SIZE, page, block);
		at += BLOCK_HEADER_SIZE + block;
		page += block;
		size -= block;
	} while (size > 0);
	return at - out;
}

static Size
compress(ParquetZstd *zstd, ParquetEffort effort, char *out, const char *page, Size size)
{
	if (effort == PARQUET_STORE)
		return store(out, page, size);
	return checked(ZSTD_compress2(effort == PARQUET_MATCH ? zstd->matcher : zstd->coder, out,
								  parquet_zstd_room(size), page, size));
}

static Size
run_trial(ParquetZstd *zstd, ParquetHabit *habit, char *out, const char *page, Size size)
{
	Size coded = compress(zstd, PARQUET_ENTROPY, out, page, size);
	Size matched = compress(zstd, PARQUET_MATCH, out, page, size);
	Size allowed = matched + matched / TOLERANCE;
	ParquetEffort effort = size <= allowed	  ? PARQUET_STORE
						   : coded <= allowed ? PARQUET_ENTROPY
											  : PARQUET_MATCH;

	habit->interval = effort == habit->effort ? 2 * habit->interval : 0;
	habit->interval = Max(habit->interval, MIN_INTERVAL_PAGES * size);
	habit->interval = Min(habit->interval, MAX_INTERVAL_PAGES * size);
	habit->until_trial = (int64) habit->interval;
	habit->effort = effort;
	return matched;
}

Size
parquet_zstd_compress(ParquetZstd *zstd, ParquetHabit *habit, char *out, const char *page,
					  Size size)
{
	if (size < MIN_COMPRESSED_SIZE)
		return store(out, page, size);
	if (size < MIN_TRIAL_SIZE)
		return compress(zstd, PARQUET_MATCH, out, page, size);
	habit->until_trial -= (int64) size;
	if (habit->until_trial < 0)
		return run_trial(zstd, habit, out, page, size);
	return compress(zstd, habit->effort, out, page, size);
}
